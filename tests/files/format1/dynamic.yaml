format: 1
kind: dynamic
nodes:
  make:
    states: [old, new]
    static: true
    table: [0.5, 0.5]
  wear:
    states: [low, high]
    parents: [make, wear@t-1]
    hidden: true
    initial:
      old: [0.6, 0.4]
      new: [1.0, 0.0]
    table:
      old:
        low: [0.8, 0.2]
        high: [0.0, 1.0]
      new:
        low: [0.9, 0.1]
        high: [0.0, 1.0]
  heat:
    type: gaussian
    parents: [wear]
    mean: {low: 20.0, high: 35.5}
    variance: {low: 4.0, high: 9.0}
  stop:
    states: ['yes', 'no']
    parents: [wear]
    ends: 'yes'
    table:
      low: [0.1, 0.9]
      high: [0.4, 0.6]
