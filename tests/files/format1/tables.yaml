format: 1
kind: network
name: pump
description: A worn pump
nodes:
  wear:
    description: how worn it is
    states: [low, high]
    hidden: true
    table: [0.7, 0.3]
    prior: 3.0
  noise:
    states: ['yes', 'no']
    parents: [wear]
    fixed: true
    table:
      low: [0.1, 0.9]
      high: [0.8, 0.2]
  smell:
    states: ['yes', 'no']
    parents: [wear]
    table:
      low: [0.0, 1.0]
      high: [0.4, 0.6]
  smoke:
    states: ['yes', 'no']
    parents: [wear]
    same_as: smell
