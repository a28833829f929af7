format: 1
kind: markov
nodes:
  l:
    states: ['yes', 'no']
  r:
    states: [a, b, c]
factors:
  - scope: [l, r]
    table: [[3.0, 1.0, 0.0], [1.0, 2.5, 4.0]]
  - scope: [r]
    table: [1.0, 2.0, 3.0]
