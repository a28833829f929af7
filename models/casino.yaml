# Moves and dice: Durbin, Eddy, Krogh and Mitchison, Biological Sequence Analysis (1998).
# The first die is drawn from the chain's stationary distribution.
format: 1
kind: dynamic
name: casino
description: The occasionally dishonest casino, which now and then switches to a loaded die.
nodes:
  die:
    states: [fair, loaded]
    hidden: true
    parents: [die@t-1]
    initial: [2/3, 1/3]
    table:
      fair: [0.95, 0.05]
      loaded: [0.1, 0.9]
  roll:
    states: [1, 2, 3, 4, 5, 6]
    parents: [die]
    table:
      fair: [1/6, 1/6, 1/6, 1/6, 1/6, 1/6]
      loaded: [0.1, 0.1, 0.1, 0.1, 0.1, 0.5]
