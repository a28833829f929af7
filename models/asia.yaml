# Structure and numbers: Lauritzen and Spiegelhalter (1988).
format: 1
name: asia
description: A chest clinic. Is the patient's breathlessness due to tuberculosis, cancer or bronchitis?
nodes:
  asia:
    description: visited Asia recently
    states: [yes, no]
    table: [0.01, 0.99]
  tub:
    description: has tuberculosis
    states: [yes, no]
    parents: [asia]
    table:
      yes: [0.05, 0.95]
      no: [0.01, 0.99]
  smoke:
    states: [yes, no]
    table: [0.5, 0.5]
  lung:
    description: has lung cancer
    states: [yes, no]
    parents: [smoke]
    table:
      yes: [0.1, 0.9]
      no: [0.01, 0.99]
  bronc:
    description: has bronchitis
    states: [yes, no]
    parents: [smoke]
    table:
      yes: [0.6, 0.4]
      no: [0.3, 0.7]
  either:
    description: has lung cancer or tuberculosis
    states: [yes, no]
    parents: [lung, tub]
    table:
      yes: [1, 0]
      no:
        yes: [1, 0]
        no: [0, 1]
  xray:
    description: the chest X-ray is abnormal
    states: [yes, no]
    parents: [either]
    table:
      yes: [0.98, 0.02]
      no: [0.05, 0.95]
  dysp:
    description: is short of breath
    states: [yes, no]
    parents: [bronc, either]
    table:
      yes:
        yes: [0.9, 0.1]
        no: [0.8, 0.2]
      no:
        yes: [0.7, 0.3]
        no: [0.1, 0.9]
