//! The dataflow graph, its readers and its lowering to HLO.
