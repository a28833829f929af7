belief network "lawn"
node rain {
  type : discrete [ 2 ] = { "yes", "no" };
}
node hose {
  type : discrete [ 3 ] = { "off", "low", "high" };
}
node grass {
  type : discrete [ 2 ] = { "wet", "dry" };
}
probability ( rain ) {
   0.2, 0.8;
}
probability ( hose | rain ) {
  (0) : 0.9, 0.06, 0.04;
  (1) : 0.5, 0.3, 0.2;
}
probability ( grass | rain, hose ) {
  (0, 0) : 0.8, 0.2;
  (1, 0) : 0, 1;
  (0, 1) : 0.9, 0.1;
  (1, 1) : 0.4, 0.6;
  (0, 2) : 0.99, 0.01;
  (1, 2) : 0.75, 0.25;
}
