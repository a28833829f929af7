# Made-up numbers. Draw a sample, drop the `condition` column, and `pgm fit --fresh` finds them again.
format: 1
name: latent_class
description: Three imperfect tests and a temperature, for a condition that nobody can observe directly.
nodes:
  condition:
    states: [healthy, ill]
    hidden: true
    table: [0.7, 0.3]
  swab:
    states: [negative, positive]
    parents: [condition]
    table:
      healthy: [0.95, 0.05]
      ill: [0.25, 0.75]
  antibody:
    states: [negative, positive]
    parents: [condition]
    table:
      healthy: [0.85, 0.15]
      ill: [0.1, 0.9]
  scan:
    states: [clear, unsure, shadow]
    parents: [condition]
    table:
      healthy: [0.8, 0.15, 0.05]
      ill: [0.2, 0.3, 0.5]
  temperature:
    type: gaussian
    parents: [condition]
    mean: {healthy: 36.8, ill: 38.1}
    variance: {healthy: 0.16, ill: 0.64}
