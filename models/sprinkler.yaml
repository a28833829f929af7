# Structure and numbers: Russell and Norvig, Artificial Intelligence: A Modern Approach.
format: 1
name: sprinkler
description: The grass is wet. Was it the rain or the sprinkler?
nodes:
  cloudy:
    states: [yes, no]
    table: [0.5, 0.5]
  sprinkler:
    states: [on, off]
    parents: [cloudy]
    table:
      yes: [0.1, 0.9]
      no: [0.5, 0.5]
  rain:
    states: [yes, no]
    parents: [cloudy]
    table:
      yes: [0.8, 0.2]
      no: [0.2, 0.8]
  grass:
    states: [wet, dry]
    parents: [sprinkler, rain]
    table:
      on:
        yes: [0.99, 0.01]
        no: [0.9, 0.1]
      off:
        yes: [0.9, 0.1]
        no: [0, 1]
