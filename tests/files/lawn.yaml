# Every lawn.* file here holds this network. No table is symmetric, so a wrong layout shows.
name: lawn
nodes:
  rain:
    states: [yes, no]
    table: [0.2, 0.8]
  hose:
    states: [off, low, high]
    parents: [rain]
    table:
      yes: [0.9, 0.06, 0.04]
      no: [0.5, 0.3, 0.2]
  grass:
    states: [wet, dry]
    parents: [rain, hose]
    table:
      yes:
        off: [0.8, 0.2]
        low: [0.9, 0.1]
        high: [0.99, 0.01]
      no:
        off: [0, 1]
        low: [0.4, 0.6]
        high: [0.75, 0.25]
