//! Records function calls into an fdr log.
