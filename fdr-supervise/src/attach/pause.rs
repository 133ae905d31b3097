//! Stops all of the program's threads for the agent, and lets them go on where that says.

use std::collections::HashSet;
use std::mem::offset_of;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fdr_core::attach::{Place, Question};
use zerocopy::{FromZeros, IntoBytes};

use super::stop::{self, Held, Seized};
use super::stopwatch::Stopwatch;
use super::target::Target;
use super::timeouts::Sleep;
use super::unwind;
use crate::process::{Process, Task};

/// How long the others wait for a thread to stop, at first. It doubles with each attempt.
const FIRST_WAIT: Duration = Duration::from_millis(10);
const NAP: Duration = Duration::from_micros(500);
/// The most places that an agent is believed to have room for.
const MOST_PLACES: u64 = 1 << 22;

/// Waits until no thread but the agent has an [obstacle](stop::obstacle), or else gives the last.
pub fn wait_for_moment(
    process: Process,
    agent: Option<Task>,
    has_finisher: bool,
    deadline: Instant,
) -> Result<(), String> {
    loop {
        let mut others = process.threads().into_iter().filter(|&task| Some(task) != agent);
        match others.find_map(|task| stop::obstacle(task, has_finisher)) {
            None => return Ok(()),
            Some(obstacle) if Instant::now() >= deadline => return Err(obstacle),
            Some(_) => std::thread::sleep(NAP),
        }
    }
}

/// The threads go on when this is dropped. Those in a pen stay there until the agent opens it.
pub struct Pause<'a> {
    threads: Vec<Held<'a>>,
}

impl<'a> Pause<'a> {
    /// Stops every thread but the agent, those that are started meanwhile included, or says why not.
    pub fn new(
        target: &Target,
        agent: Task,
        stopwatch: &'a Stopwatch,
        deadline: Instant,
    ) -> Result<Result<Pause<'a>, String>> {
        let mut wait = FIRST_WAIT;
        loop {
            if let Err(obstacle) =
                wait_for_moment(target.process, Some(agent), target.finisher.is_some(), deadline)
            {
                return Ok(Err(obstacle));
            }
            let mut pause = Pause { threads: Vec::new() };
            let (mut late, seized) = pause.gather(target, agent, stopwatch, wait);
            let Some(first) = late.first().map(|one| one.tracee.task) else {
                return seized.map(|()| Ok(pause));
            };
            drop(pause);
            // Each would stay stopped, once it does stop.
            while !late.is_empty() && Instant::now() < deadline {
                late.retain_mut(|one| one.settle(target, Instant::now()).is_err());
                std::thread::sleep(NAP);
            }
            ensure!(late.is_empty(), "thread {} does not stop", first.0);
            seized?;
            wait *= 2;
        }
    }

    /// Gives the threads that have been asked to stop and have not within `wait`, and whether all could be asked.
    fn gather(
        &mut self,
        target: &Target,
        agent: Task,
        stopwatch: &'a Stopwatch,
        wait: Duration,
    ) -> (Vec<Seized>, Result<()>) {
        let mut known = HashSet::from([agent]);
        let (mut late, mut seized) = (Vec::new(), Ok(()));
        while late.is_empty() && seized.is_ok() {
            let is_first_round = known.len() == 1;
            let new = target.process.threads().into_iter().filter(|&task| known.insert(task));
            let new: Vec<_> = new
                .map(|task| (task, if is_first_round { Sleep::of(task) } else { None }))
                .collect();
            if new.is_empty() {
                break;
            }
            let mut asked = Vec::new();
            for (task, sleep) in new {
                match Seized::new(task, sleep) {
                    Ok(one) => asked.extend(one),
                    Err(error) => seized = Err(error),
                }
            }
            let mut laps = Vec::with_capacity(asked.len());
            for one in &asked {
                laps.push(stopwatch.start(one.tracee.task));
                one.interrupt();
            }
            let deadline = Instant::now() + wait;
            for (mut one, lap) in asked.into_iter().zip(laps) {
                match one.settle(target, deadline) {
                    Ok(Some(registers)) => {
                        self.threads.push(Held { tracee: one.tracee, registers, lap })
                    }
                    Ok(None) => {}
                    Err(_) => late.push(one),
                }
            }
        }
        (late, seized)
    }

    /// Each thread's own place, in order, and then those of the signal frames.
    fn places(&self, target: &Target) -> Vec<Place> {
        let mut memory = target.memory.cached();
        let (mut places, mut frames) = (Vec::new(), Vec::new());
        for Held { registers, .. } in &self.threads {
            let pointer = registers.thread_pointer();
            places.push(Place {
                next_instruction: registers.next_instruction(),
                is_waiting: registers.was_waiting().into(),
                // A control block starts with its own address.
                thread_pointer: if memory.word(pointer) == Some(pointer) { pointer } else { 0 },
                ..Place::default()
            });
            frames.extend(unwind::signal_frames(registers.stack_pointer(), pointer, &mut memory));
        }
        let of_frame =
            |(next_instruction, field)| Place { next_instruction, field, ..Place::default() };
        places.extend(frames.into_iter().map(of_frame));
        places
    }

    /// Answers the [`Question::STOP`] at `address`. Says whether the agent has room for all places.
    pub fn hand_over(&self, target: &Target, address: u64, question: &Question) -> Result<bool> {
        let mut places = self.places(target);
        if places.len() as u64 > question.room.min(MOST_PLACES) {
            return Ok(false);
        }
        let prepared = read_places(target, question, places.len())?;
        for (place, Place { pen, way_out, .. }) in places.iter_mut().zip(prepared) {
            *place = Place { pen, way_out, ..*place };
        }
        target.memory.write(question.places, &places[..])?;
        target.memory.write(
            address.wrapping_add(offset_of!(Question, count) as u64),
            &(places.len() as u64),
        )?;
        self.send_each(places.iter().map(|place| place.pen));
        Ok(true)
    }

    /// Answers a [`Question::GO_ON`].
    pub fn end(self, target: &Target, question: &Question) -> Result<()> {
        let places = read_places(target, question, self.threads.len())?;
        self.send_each(places.iter().map(|place| place.next_instruction));
        Ok(())
    }

    fn send_each(&self, addresses: impl Iterator<Item = u64>) {
        for (held, address) in self.threads.iter().zip(addresses) {
            let mut registers = held.registers;
            registers.go_on_at(address);
            // It fails only if the thread has been killed.
            let _ = held.tracee.set_registers(&registers);
        }
    }
}

fn read_places(target: &Target, question: &Question, count: usize) -> Result<Vec<Place>> {
    let mut places = vec![Place::new_zeroed(); count];
    target.memory.read_into(question.places, places.as_mut_bytes())?;
    Ok(places)
}
