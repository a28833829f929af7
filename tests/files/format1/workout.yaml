format: 1
kind: hierarchical
name: workout
description: 'One workout, seen through a heart-rate monitor. It flattens smaller.'
root: workout
observations:
  pulse: {type: gaussian}
machines:
  workout:
    start: {warm_up: 1.0}
    states:
      warm_up:
        call: easing_in
        next: {training: 1.0}
      training:
        call: interval
        next: {training: 0.7, cool_down: 0.3}
      cool_down: {call: easing_out, exit: 1.0}
  easing_in:
    start: {stretch: 1.0}
    states:
      stretch:
        emit:
          pulse: {mean: 80.0, variance: 36.0}
        next: {stretch: 0.7, jog: 0.3}
      jog:
        emit:
          pulse: {mean: 120.0, variance: 64.0}
        next: {jog: 0.8}
        exit: 0.2
  interval:
    start: {sprint: 1.0}
    states:
      sprint:
        emit:
          pulse: {mean: 172.0, variance: 49.0}
        next: {sprint: 0.6, recover: 0.4}
      recover:
        emit:
          pulse: {mean: 138.0, variance: 81.0}
        next: {recover: 0.7}
        exit: 0.3
  easing_out:
    start: {walk: 1.0}
    states:
      walk:
        emit:
          pulse: {mean: 105.0, variance: 64.0}
        next: {walk: 0.75, sit: 0.25}
      sit:
        emit:
          pulse: {mean: 76.0, variance: 25.0}
        next: {sit: 0.7}
        exit: 0.3
