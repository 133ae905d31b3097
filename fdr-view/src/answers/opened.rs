//! A log that is ready to be drawn.

use std::sync::{Arc, Mutex, PoisonError};

use fdr_reader::view::{self, Figures, Part, Zoom};
use fdr_reader::{Log, Result};

pub struct Opened {
    pub title: String,
    pub log: Log,
    pub zoom: Zoom,
    /// The last that were asked for. The table and each of its functions need the same.
    figures: Mutex<Option<(Part, Arc<Figures>)>>,
}

impl Opened {
    pub fn new(title: String, log: Log) -> Result<Opened> {
        Ok(Opened { title, zoom: Zoom::new(&log)?, log, figures: Mutex::default() })
    }

    pub fn figures(&self, part: &Part) -> Result<Arc<Figures>> {
        let mut last = self.figures.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((own, figures)) = &*last
            && own == part
        {
            return Ok(Arc::clone(figures));
        }
        let figures = Arc::new(view::figures(&self.log, part)?);
        *last = Some((part.clone(), Arc::clone(&figures)));
        Ok(figures)
    }
}
