//! The parameters of a request, checked against the log that it is about.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use fdr_reader::view::{Part, Spot};
use fdr_reader::{FunctionIndex, Log};

use crate::error::{Error, Result};

pub struct Query(HashMap<String, String>);

impl Query {
    pub fn parse(text: &str) -> Query {
        Query(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn optional<T: FromStr>(&self, name: &'static str) -> Result<Option<T>> {
        self.0.get(name).map(|text| text.parse().or(Err(Error::Parameter(name)))).transpose()
    }

    pub fn required<T: FromStr>(&self, name: &'static str) -> Result<T> {
        self.optional(name)?.ok_or(Error::Parameter(name))
    }

    pub fn function(&self, log: &Log) -> Result<FunctionIndex> {
        let function = log.functions().get(self.required::<usize>("function")?);
        Ok(function.ok_or(Error::Parameter("function"))?.index())
    }

    pub fn times(&self) -> Result<Option<RangeInclusive<u64>>> {
        let Some(from) = self.optional("from")? else { return Ok(None) };
        let until = self.required("until")?;
        if until < from { Err(Error::Parameter("until")) } else { Ok(Some(from..=until)) }
    }

    pub fn threads(&self, log: &Log) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.0.get("threads") else { return Ok(None) };
        let parse = |text: &str| text.parse().ok().filter(|&thread| thread < log.threads().len());
        let threads = list.split_terminator(',').map(parse).collect::<Option<_>>();
        threads.map(Some).ok_or(Error::Parameter("threads"))
    }

    pub fn part(&self, log: &Log) -> Result<Part> {
        Ok(Part { times: self.times()?, threads: self.threads(log)?, function: None })
    }

    pub fn spot(&self, log: &Log) -> Result<Spot> {
        let thread = log
            .threads()
            .get(self.required::<usize>("thread")?)
            .ok_or(Error::Parameter("thread"))?;
        Ok(Spot {
            thread: thread.index,
            function: self.function(log)?,
            start: self.required("start")?,
            end: self.required("end")?,
        })
    }
}
