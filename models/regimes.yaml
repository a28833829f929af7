# Made-up numbers, for daily returns in percent.
format: 1
kind: dynamic
name: regimes
description: A market that is calm for long stretches and turbulent for short ones.
nodes:
  regime:
    states: [calm, turbulent]
    hidden: true
    parents: [regime@t-1]
    initial: [0.8, 0.2]
    table:
      calm: [0.99, 0.01]
      turbulent: [0.04, 0.96]
  return:
    type: gaussian
    parents: [regime]
    mean: {calm: 0.06, turbulent: -0.1}
    variance: {calm: 0.4, turbulent: 4}
