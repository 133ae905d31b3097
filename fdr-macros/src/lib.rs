//! The instrument attribute of the fdr flight data recorder.
