format: 1
kind: hierarchical
root: text
observations:
  'y':
    states: [a, b, c]
machines:
  text:
    start: {word: 1.0}
    states:
      word:
        call: pair
        next: {word: 1.0}
  pair:
    start: {x: 1.0}
    states:
      x:
        emit:
          'y': [1.0, 0.0, 0.0]
        next: {z: 1.0}
      z:
        emit:
          'y': [0.0, 0.5, 0.5]
        exit: 1.0
