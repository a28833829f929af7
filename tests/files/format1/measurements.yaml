format: 1
kind: network
nodes:
  wear:
    description: how worn it is
    states: [low, high]
    hidden: true
    table: [0.7, 0.3]
    prior: 3.0
  heat:
    type: gaussian
    parents: [wear]
    mean: {low: 20.0, high: 35.5}
    variance: {low: 4.0, high: 9.0}
  shake:
    type: gaussian
    columns: [x, 'y']
    parents: [wear]
    mean:
      low: [0.0, 0.0]
      high: [1.0, 2.0]
    covariance:
      low: [[1.0, 0.5], [0.5, 2.0]]
      high: [[2.0, 0.0], [0.0, 3.0]]
  load:
    type: gaussian
    columns: [front, back]
    mean: [5.0, 6.0]
    variance: [1.0, 2.0]
  faults:
    type: poisson
    parents: [wear]
    rate: {low: 0.5, high: 4.0}
