//! Inputs that a fuzzer has found, cut down to their cause.
