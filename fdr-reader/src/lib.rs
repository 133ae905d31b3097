//! Reads fdr logs into calls, counters, coverage and profiles.
