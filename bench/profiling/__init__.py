"""`milbench profile`: each aggregator's speed and memory, measured apart from any grid."""
