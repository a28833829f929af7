format: 1
kind: network
nodes:
  a: {}
  b:
    states: ['yes', 'no']
    parents: [a]
  c:
    type: gaussian
    columns: [u, v]
    parents: [b]
    covariance: diagonal
  d: {type: poisson}
