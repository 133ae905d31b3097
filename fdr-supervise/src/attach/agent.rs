//! The thread that works for us in the program: it loads libfdr, is given the log, and carries out orders.
//!
//! Its own function is `getpid`. We borrow it there, and it ends when it is let go.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fdr_core::attach::{ASKING, LIBFDR_SECTION, LOADED_LATE, Order, Question};
use libc::c_long;
use object::{Object as _, ObjectSection};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::arch::{Registers, frame};
use super::borrowed::{Borrowed, Step};
use super::pause::Pause;
use super::stop::Held;
use super::stopwatch::Stopwatch;
use super::target::Target;
use super::tracee::{Stop, Tracee};
use crate::process::Task;

/// How long anything may take that only waits for the program's locks.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long an order may take, with the analysis of a large program on a busy machine.
const FOR_AN_ORDER: Duration = Duration::from_secs(120);
/// How long a pause waits for its moment. The program's `fork` and `dlopen` wait meanwhile.
const FOR_A_PAUSE: Duration = Duration::from_secs(1);
/// The same, if there has just been no such moment for a long time.
const FOR_A_HOPELESS_PAUSE: Duration = Duration::from_millis(2);
const STACK_LEN: u64 = 1 << 20;
const LIBRARY_NAME: &[u8] = b"libfdr.so\0";
const LIBRARY_LINK: &str = "/memfd:libfdr.so (deleted)";
/// The loader remembers the path that it was given, and a debugger will open that: in itself, best in vain.
const HIGH_DESCRIPTOR: u64 = 900;

fn soon() -> Instant {
    Instant::now() + PATIENCE
}

fn is_wait(futex_operation: u64) -> bool {
    [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET]
        .contains(&(futex_operation as i32 & libc::FUTEX_CMD_MASK))
}

/// The attributes of a thread that leaves nothing behind. glibc's layout of them is fixed.
fn attributes(target: &Target) -> [u8; size_of::<libc::pthread_attr_t>()] {
    // glibc takes the thread's TLS out of its stack.
    let len =
        target.objects.iter().map(|object| object.tls_len()).fold(STACK_LEN, u64::saturating_add);
    // It keeps a stack for the next thread of that size.
    let len = len.checked_next_multiple_of(STACK_LEN).unwrap_or(len);
    let mut attributes = MaybeUninit::zeroed();
    // SAFETY: they are made before they are used, and these two settings allocate nothing.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), len as usize);
        std::mem::transmute(attributes)
    }
}

/// A copy of libfdr.so that knows how it comes to be loaded.
pub fn marked(library: &[u8]) -> Result<Vec<u8>> {
    let section = object::read::elf::ElfFile64::<object::LittleEndian>::parse(library)?
        .section_by_name(LIBFDR_SECTION)
        .and_then(|section| section.file_range());
    let mut marked = library.to_vec();
    marked[section.context("libfdr lacks its section")?.0 as usize] = LOADED_LATE;
    Ok(marked)
}

/// An agent that has been started, and has not run yet.
pub struct Newborn(Tracee);

impl Newborn {
    /// Has a borrowed thread start one.
    pub fn start(
        parent: &mut Tracee,
        borrowed: &Borrowed,
        target: &Target,
    ) -> Result<Result<Newborn>> {
        let attributes = attributes(target);
        let handle = borrowed.scratch + attributes.len() as u64;
        target.memory.write(borrowed.scratch, &attributes)?;
        parent.follow_clones(true)?;
        let arguments = [handle, borrowed.scratch, target.libc.function("getpid")?, 0];
        let (mut started, mut failure) = (None, 0);
        borrowed.call(
            parent,
            (target.libc.function("pthread_create")?, &arguments),
            soon(),
            &mut |step| {
                match step {
                    // An allocator may start threads of its own before, which go on when they are replaced.
                    Step::Started(task) => _ = started.insert(Tracee::born(task)).wait(soon())?,
                    Step::Left(error @ ..0) => failure = -error as i32,
                    _ => {}
                }
                Ok(())
            },
        )?;
        let why = io::Error::from_raw_os_error(failure);
        let cure = match failure {
            libc::EINVAL => {
                "one that has unshared its pid namespace cannot, so attach to its child"
            }
            _ => "raise its limits",
        };
        Ok(started.map(Newborn).with_context(|| format!("it cannot start a thread: {why}; {cure}")))
    }
}

pub struct Agent<'a> {
    tracee: Tracee,
    borrowed: Borrowed,
    stopwatch: &'a Stopwatch,
    /// Why a pause was refused, if one was.
    pub refused_pause: Option<String>,
    /// Whether a pause is likely to find its moment.
    pub has_hope: bool,
    /// The program's only thread, which waits while the next order has descriptors in the program's table.
    pub waiting: Option<Held<'a>>,
}

impl<'a> Agent<'a> {
    pub fn new(
        Newborn(mut tracee): Newborn,
        target: &Target,
        stopwatch: &'a Stopwatch,
    ) -> Result<Agent<'a>> {
        tracee.follow_clones(false)?;
        // With a real-time policy of its parent's, it could keep that from running. Without one, this may fail.
        // SAFETY: the call reads the priority, of which zeros are valid.
        unsafe {
            libc::sched_setscheduler(tracee.task.0 as _, libc::SCHED_OTHER, &std::mem::zeroed())
        };
        let is_at_getpid = |registers: &Registers| registers.call() == Some(libc::SYS_getpid);
        while tracee.step(soon())? != Stop::Call || !is_at_getpid(&tracee.registers()?) {}
        tracee.step(soon())?;
        // It has its parent's, which may trap at every rounding.
        let vectors = frame::with_default_controls(tracee.vectors()?);
        tracee.set_vectors(&vectors.context("the kernel does not give its vector registers")?)?;
        let borrowed = Borrowed::new(&tracee, tracee.registers()?, target)?;
        Ok(Agent {
            tracee,
            borrowed,
            stopwatch,
            refused_pause: None,
            has_hope: true,
            waiting: None,
        })
    }

    pub fn task(&self) -> Task {
        self.tracee.task
    }

    /// Calls a function of the C library. Gives what its last system call gave, and the last that failed.
    fn call(
        &mut self,
        target: &Target,
        function: &str,
        arguments: &[u64],
    ) -> Result<(i64, Option<io::Error>)> {
        let (mut last, mut failure) = (0, None);
        self.borrowed.call(
            &mut self.tracee,
            (target.libc.function(function)?, arguments),
            soon(),
            &mut |step| {
                if let Step::Left(result) = step {
                    last = result;
                    if result < 0 {
                        failure = Some(io::Error::from_raw_os_error(-result as i32));
                    }
                }
                Ok(())
            },
        )?;
        Ok((last, failure))
    }

    fn system_call(
        &mut self,
        target: &Target,
        call: c_long,
        arguments: &[u64],
    ) -> Result<io::Result<u64>> {
        let (result, failure) =
            self.call(target, "syscall", &[&[call as u64], arguments].concat())?;
        Ok(failure.map_or(Ok(result as u64), Err))
    }

    fn close(&mut self, target: &Target, descriptor: u64) -> Result<()> {
        self.system_call(target, libc::SYS_close, &[descriptor]).map(drop)
    }

    /// Writes to the program's memfd, and to nothing else that it may have put at that number.
    fn fill(&self, descriptor: u64, bytes: &[u8]) -> Result<()> {
        let path = self.task().path(&format!("fd/{descriptor}"));
        let found = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let own = format!("/proc/self/fd/{}", found.as_raw_fd());
        ensure!(
            fs::read_link(&own)?.as_os_str() == LIBRARY_LINK,
            "it has closed a descriptor that was not its own"
        );
        Ok(File::options().write(true).open(own)?.write_all(bytes)?)
    }

    /// Closes what an errand has left that was killed while it loaded libfdr.
    pub fn close_leftovers(&mut self, target: &Target) -> Result<()> {
        for entry in fs::read_dir(self.task().path("fd"))?.flatten() {
            if fs::read_link(entry.path()).is_ok_and(|link| link.as_os_str() == LIBRARY_LINK)
                && let Some(descriptor) =
                    entry.file_name().to_str().and_then(|name| name.parse().ok())
            {
                self.close(target, descriptor)?;
            }
        }
        Ok(())
    }

    /// Loads libfdr from a memfd, which needs no path that the program can see. Gives the last system call's
    /// error that the loader has met. The agent has descriptors of its own from here on, since Linux 5.9.
    /// What `hold` gives waits while the loader works.
    pub fn load<'h>(
        &mut self,
        target: &Target,
        library: &[u8],
        hold: impl FnOnce() -> Result<Option<Held<'h>>>,
    ) -> Result<Option<io::Error>> {
        let all_unshared = [0, u32::MAX.into(), libc::CLOSE_RANGE_UNSHARE.into()];
        let _ = self.system_call(target, libc::SYS_close_range, &all_unshared)?;
        let scratch = self.borrowed.scratch;
        target.memory.write(scratch, LIBRARY_NAME)?;
        let made =
            self.system_call(target, libc::SYS_memfd_create, &[scratch, libc::MFD_CLOEXEC.into()])?;
        let mut descriptor = made.context("it cannot make a memfd for libfdr")?;
        let arguments = [descriptor, libc::F_DUPFD_CLOEXEC as u64, HIGH_DESCRIPTOR];
        if let Ok(high) = self.system_call(target, libc::SYS_fcntl, &arguments)? {
            self.close(target, std::mem::replace(&mut descriptor, high))?;
        }
        let loaded = self.fill(descriptor, library).and_then(|()| {
            target
                .memory
                .write(scratch, format!("/proc/thread-self/fd/{descriptor}\0").as_bytes())?;
            // Global, so that the libraries that are loaded later announce themselves.
            let flags = libc::RTLD_NOW | libc::RTLD_GLOBAL;
            let held = hold()?;
            let (_, failure) = self.call(target, "dlopen", &[scratch, flags as u64])?;
            drop(held);
            // The second frees the message, which the thread's end would do later.
            self.call(target, "dlerror", &[])?;
            self.call(target, "dlerror", &[])?;
            Ok(failure)
        });
        self.close(target, descriptor)?;
        loaded
    }

    /// Sends the program a descriptor, and gives the socket at which that waits. Nothing where the kernel or a
    /// sandbox does not let us take a descriptor of the program's.
    pub fn send(&mut self, target: &Target, file: BorrowedFd<'_>) -> Result<Option<RawFd>> {
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC;
        let arguments = [libc::AF_UNIX as u64, kind as u64, 0, self.borrowed.scratch];
        if self.system_call(target, libc::SYS_socketpair, &arguments)?.is_err() {
            return Ok(None);
        }
        let [sending, receiving]: [RawFd; 2] = target.memory.read(self.borrowed.scratch)?;
        let send = || {
            let pid = Pid::from_raw(target.process.pid as _).ok_or(rustix::io::Errno::SRCH)?;
            let process = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
            let socket = rustix::process::pidfd_getfd(process, sending, PidfdGetfdFlags::empty())?;
            let made = rustix::fs::stat(self.task().path(&format!("fd/{sending}")))?;
            if rustix::fs::fstat(&socket)?.st_ino != made.st_ino {
                return Err(rustix::io::Errno::STALE);
            }
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut room);
            let files = [file];
            control.push(SendAncillaryMessage::ScmRights(&files));
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            rustix::net::sendmsg(socket.as_fd(), &[IoSlice::new(&[0])], &mut control, flags)
        };
        let is_sent = send().is_ok();
        self.close(target, sending as u64)?;
        if !is_sent {
            self.close(target, receiving as u64)?;
        }
        Ok(is_sent.then_some(receiving))
    }

    /// Has libfdr carry out an order, and makes the pauses that it asks for.
    pub fn order(&mut self, target: &Target, order: &Order) -> Result<()> {
        let function: u64 = target.memory.read(target.entry.context("it has no libfdr")?)?;
        ensure!(
            function != 0,
            "its libfdr is not ready, or another copy is in charge; try again, or restart it"
        );
        let Agent { tracee, borrowed, stopwatch, refused_pause, has_hope, waiting } = self;
        let mut waiting = waiting.take();
        let patience = if *has_hope { FOR_A_PAUSE } else { FOR_A_HOPELESS_PAUSE };
        let agent = tracee.task;
        let mut pause = None;
        let mut answer = |address: u64| {
            let question: Question = target.memory.read(address)?;
            match (question.kind, pause.take()) {
                (Question::STOP, None) => {
                    match Pause::new(target, agent, stopwatch, Instant::now() + patience)? {
                        Ok(new) if new.hand_over(target, address, &question)? => pause = Some(new),
                        refused => {
                            *refused_pause = Some(
                                refused.err().unwrap_or("it is starting too many threads".into()),
                            );
                            return Ok(());
                        }
                    }
                }
                (Question::GO_ON, Some(pause)) => pause.end(target, &question)?,
                _ => bail!("its libfdr has asked what fdr does not know"),
            }
            Ok(target
                .memory
                .write(address.wrapping_add(offset_of!(Question, is_granted) as u64), &1_u32)?)
        };
        target.memory.write(borrowed.scratch, order)?;
        borrowed.call(
            tracee,
            (function, &[borrowed.scratch]),
            Instant::now() + FOR_AN_ORDER,
            &mut |step| {
                let Step::Entering(&(mut registers)) = step else { return Ok(()) };
                match registers.call() {
                    Some(libc::SYS_close_range) => waiting = None,
                    // It takes its first lock once it has moved what it was sent to a high number.
                    Some(libc::SYS_futex) if order.socket >= 0 => waiting = None,
                    // It needs a lock that the thread may hold.
                    Some(libc::SYS_futex) if is_wait(*registers.argument(1)) => waiting = None,
                    Some(libc::SYS_getpid) if *registers.argument(0) == ASKING => {
                        answer(*registers.argument(1))?
                    }
                    _ => {}
                }
                Ok(())
            },
        )?;
        let Order { outcome, text, .. } = target.memory.read(borrowed.scratch)?;
        let why =
            String::from_utf8_lossy(fdr_core::until_nul(&text)).replace(char::is_control, "?");
        ensure!(outcome == Order::DONE, "{why}");
        Ok(())
    }

    /// Runs it to its end, also in a process that is stopped.
    pub fn dismiss(mut self) {
        self.waiting = None;
        let deadline = soon();
        while self.tracee.step(deadline).is_ok() {}
    }
}
