# Structure and numbers: Russell and Norvig, Artificial Intelligence: A Modern Approach.
format: 1
kind: dynamic
name: umbrella
description: A guard underground infers the weather from whether the director brings an umbrella.
nodes:
  rain:
    states: [yes, no]
    hidden: true
    parents: [rain@t-1]
    initial: [0.5, 0.5]
    table:
      yes: [0.7, 0.3]
      no: [0.3, 0.7]
  umbrella:
    states: [yes, no]
    parents: [rain]
    table:
      yes: [0.9, 0.1]
      no: [0.2, 0.8]
