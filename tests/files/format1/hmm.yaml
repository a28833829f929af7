format: 1
kind: dynamic
nodes:
  state:
    states: [low, high]
    parents: [state@t-1]
    hidden: true
    initial: [1.0, 0.0]
    table:
      low: [0.5, 0.5]
      high: [0.0, 1.0]
  'y':
    states: [a, b, c]
    parents: [state]
    table:
      low: [0.5, 0.5, 0.0]
      high: [0.0, 0.3333333333333333, 0.6666666666666666]
