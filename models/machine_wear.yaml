# Made-up numbers. One step is one shift.
format: 1
kind: dynamic
name: machine_wear
description: A bearing wears faster under load and with poor oil. Three sensors watch it.
nodes:
  grade:
    description: the quality of the bearing that was fitted
    states: [standard, premium]
    static: true
    hidden: true
    table: [0.7, 0.3]
  load:
    states: [light, heavy]
    hidden: true
    parents: [load@t-1]
    initial: [0.6, 0.4]
    table:
      light: [0.85, 0.15]
      heavy: [0.25, 0.75]
  oil:
    states: [clean, dirty]
    hidden: true
    parents: [oil@t-1]
    initial: [0.95, 0.05]
    table:
      clean: [0.95, 0.05]
      dirty: [0.1, 0.9]
  wear:
    states: [new, worn, failing]
    hidden: true
    parents: [wear@t-1, grade, load@t-1, oil@t-1]
    initial: [1, 0, 0]
    table:
      new:
        standard:
          light: {clean: [0.99, 0.01, 0], dirty: [0.97, 0.03, 0]}
          heavy: {clean: [0.97, 0.03, 0], dirty: [0.92, 0.08, 0]}
        premium:
          light: [0.996, 0.004, 0]
          heavy: [0.985, 0.015, 0]
      worn:
        else:
          light: {clean: [0, 0.99, 0.01], dirty: [0, 0.97, 0.03]}
          heavy: {clean: [0, 0.97, 0.03], dirty: [0, 0.9, 0.1]}
      failing: [0, 0, 1]
  vibration:
    type: gaussian
    parents: [wear, load]
    mean:
      new: {light: 1.0, heavy: 1.6}
      worn: {light: 2.0, heavy: 3.0}
      failing: {light: 4.5, heavy: 6.0}
    variance: {new: 0.1, worn: 0.3, failing: 1.0}
  particles:
    description: metal particles counted in a drop of oil
    type: poisson
    parents: [oil, wear]
    rate:
      clean: {new: 0.5, worn: 1.5, failing: 5}
      dirty: {new: 3, worn: 5, failing: 10}
  heat:
    states: [normal, hot]
    parents: [load, oil]
    table:
      light: {clean: [0.98, 0.02], dirty: [0.8, 0.2]}
      heavy: {clean: [0.7, 0.3], dirty: [0.2, 0.8]}
