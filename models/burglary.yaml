# The story is Pearl's (1988). The numbers are those of Russell and Norvig,
# Artificial Intelligence: A Modern Approach.
format: 1
name: burglary
description: Two neighbours may call about an alarm that burglars and earthquakes both set off.
nodes:
  burglary:
    states: [yes, no]
    table: [0.001, 0.999]
  earthquake:
    states: [yes, no]
    table: [0.002, 0.998]
  alarm:
    states: [yes, no]
    parents: [burglary, earthquake]
    table:
      yes:
        yes: [0.95, 0.05]
        no: [0.94, 0.06]
      no:
        yes: [0.29, 0.71]
        no: [0.001, 0.999]
  john_calls:
    states: [yes, no]
    parents: [alarm]
    table:
      yes: [0.9, 0.1]
      no: [0.05, 0.95]
  mary_calls:
    states: [yes, no]
    parents: [alarm]
    table:
      yes: [0.7, 0.3]
      no: [0.01, 0.99]
