# Made-up numbers. Words share their sounds and the phrase shares its words,
# so flattening copies them: 14 states become 18.
format: 1
kind: hierarchical
name: phrases
description: A baby's babble of words made of shared syllables. It flattens larger.
root: babble
observations:
  sound: {states: [m, p, a, hush]}
machines:
  babble:
    start: {call_out: 0.5, chatter: 0.5}
    states:
      call_out: {call: mama, next: {call_out: 0.1, echo: 0.2, chatter: 0.2, pause: 0.5}}
      chatter: {call: papa, next: {call_out: 0.2, again: 0.3, pause: 0.5}}
      again: {call: papa, next: {pause: 0.8, breath: 0.2}}
      echo: {call: mama, next: {pause: 1}}
      pause: {emit: {sound: {hush: 0.94, a: 0.06}}, next: {pause: 0.5, call_out: 0.25, chatter: 0.25}}
      breath: {emit: {sound: {hush: 0.6, a: 0.4}}, next: {pause: 1}}
  mama:
    start: {first: 1}
    states:
      first: {call: ma, next: {second: 1}}
      second: {call: ma, exit: 1}
  papa:
    start: {first: 1}
    states:
      first: {call: pa, next: {second: 1}}
      second: {call: pa, exit: 1}
  ma:
    start: {m: 1}
    states:
      m: {emit: {sound: [0.8, 0.1, 0.05, 0.05]}, next: {m: 0.3, a: 0.7}}
      a: {emit: {sound: [0.04, 0.02, 0.9, 0.04]}, next: {a: 0.4}, exit: 0.6}
  pa:
    start: {p: 1}
    states:
      p: {emit: {sound: [0.1, 0.8, 0.02, 0.08]}, next: {a: 1}}
      a: {emit: {sound: [0.02, 0.04, 0.9, 0.04]}, next: {a: 0.4}, exit: 0.6}
