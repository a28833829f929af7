format: 1
kind: network
nodes:
  sky:
    states: [clear, cloudy, fog]
    table: [0.5, 0.5, 0.0]
  road:
    states: [dry, wet]
    parents: [sky]
    table:
      clear: [1.0, 0.0]
      cloudy: [0.5, 0.5]
      fog: [0.5, 0.5]
