//! The logs that a server shows. One is open at a time, so that memory does not grow with their number.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fdr_reader::{Log, Options, view};
use serde_json::{Value, json};

use crate::answers::{self, Opened};
use crate::error::{Error, Result};

/// What the server is at.
#[derive(Clone, Copy, Default)]
struct Progress {
    stage: &'static str,
    done: u64,
    total: u64,
}

pub struct Shelf {
    paths: Vec<PathBuf>,
    options: Options,
    progress: Arc<Mutex<Progress>>,
    /// With its name in the directory, unless it is all the paths as one.
    open: Mutex<Option<(Option<String>, Arc<Opened>)>>,
    list: Mutex<Option<Value>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn name_of(path: &std::path::Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Shelf {
    pub fn new(paths: Vec<PathBuf>, mut options: Options) -> Shelf {
        let progress = Arc::new(Mutex::new(Progress::default()));
        let shared = Arc::clone(&progress);
        options.progress = Some(Arc::new(move |done, total| {
            let mut progress = lock(&shared);
            (progress.done, progress.total) = (done, total);
        }));
        Shelf { paths, options, progress, open: Mutex::default(), list: Mutex::default() }
    }

    fn begin(&self, stage: &'static str) {
        *lock(&self.progress) = Progress { stage, done: 0, total: 0 };
    }

    pub fn progress(&self) -> Value {
        let Progress { stage, done, total } = *lock(&self.progress);
        json!({ "stage": stage, "share": done as f64 / total.max(1) as f64 })
    }

    /// The logs in the directory, if it was given one directory.
    fn files(&self) -> Result<Vec<PathBuf>> {
        match &self.paths[..] {
            [directory] if directory.is_dir() => Ok(view::files(directory)?),
            _ => Ok(Vec::new()),
        }
    }

    /// Whether the page starts with the list.
    pub fn has_list(&self) -> Result<bool> {
        Ok(self.files()?.len() > 1)
    }

    /// The logs in the directory, the worst first.
    pub fn list(&self) -> Result<Value> {
        let mut list = lock(&self.list);
        if let Some(list) = &*list {
            return Ok(list.clone());
        }
        let files = if self.has_list()? { self.files()? } else { Vec::new() };
        let mut options = self.options.clone();
        options.progress = None;
        let mut rows = Vec::new();
        for (done, path) in (0..).zip(&files) {
            *lock(&self.progress) =
                Progress { stage: "Reading the directory", done, total: files.len() as u64 };
            rows.push(answers::list_row(&name_of(path), Log::open_with([path], &options)));
        }
        self.begin("");
        rows.sort_by_key(|(badness, _)| Reverse(*badness));
        Ok(list.insert(rows.into_iter().map(|(_, row)| row).collect()).clone())
    }

    /// The log with this name in the list, or else all as one.
    pub fn open(&self, name: Option<String>) -> Result<Arc<Opened>> {
        let mut open = lock(&self.open);
        if let Some((own, opened)) = &*open
            && *own == name
        {
            return Ok(Arc::clone(opened));
        }
        let paths = match &name {
            Some(name) => {
                let file = self.files()?.into_iter().find(|path| name_of(path) == *name);
                vec![file.ok_or_else(|| Error::Absent(format!("the directory has no log {name}")))?]
            }
            None => self.paths.clone(),
        };
        *open = None;
        self.begin("Reading the log");
        let log = Log::open_with(&paths, &self.options)?;
        self.begin("Indexing the calls");
        let title = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ");
        let opened = Arc::new(Opened::new(title, log)?);
        self.begin("");
        *open = Some((name, Arc::clone(&opened)));
        Ok(opened)
    }

    /// Has the next request read the files again, unless one is a pipe, which has nothing more.
    pub fn forget(&self) {
        if self.paths.iter().any(|path| path.exists() && !path.is_file() && !path.is_dir()) {
            return;
        }
        *lock(&self.open) = None;
        *lock(&self.list) = None;
    }
}
