//! Carries out the orders of `fdr attach`, on a thread that lives for no longer than that takes.
//!
//! The program's threads run meanwhile. libfdr, its stubs and its plans stay for the next time, since a signal
//! handler may return into a stub much later.

mod leaving;

use std::error::Error;
use std::ffi::OsStr;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::attach::Order;
use fdr_writer::interface::sources::{Patching, attached, with_known_sources};
use fdr_writer::interface::system::{Descriptor, call, loaded};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use crate::elf::sleds;
use crate::image::{self, Image};
use crate::loader;
use crate::sources::Instrumented;
use crate::sources::detours::{self, Detours};
use crate::text::outside;
use crate::wrappers::slots;

type Outcome = Result<(), Box<dyn Error>>;

/// What `fdr attach` calls. The thread has its signals blocked, and ends afterwards.
pub extern "C" fn carry_out(order: &mut Order) {
    attached::become_agent();
    let outcome = outside::as_agent(|| match order.kind {
        Order::ANALYSE => analyse(order),
        Order::BEGIN => begin(order),
        Order::LEAVE => leaving::leave(),
        _ => Err("its libfdr is of an earlier release".into()),
    });
    order.outcome = Order::DONE;
    if let Err(error) =
        outcome.unwrap_or_else(|| Err("an earlier `fdr attach` is still at work in it".into()))
    {
        order.text = fdr_core::nul_padded(error.to_string().as_bytes());
        order.outcome = Order::FAILED;
    }
}

/// Takes a descriptor from a socket, gives it a high number, and closes the socket.
fn receive(socket: RawFd) -> io::Result<Option<Descriptor>> {
    if socket < 0 {
        return Ok(None);
    }
    // SAFETY: the agent has made the socket for this.
    let socket = unsafe { Descriptor::from_raw_fd(socket) };
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    call(|| rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut sent)) => sent
            .next()
            .map(Descriptor::from)
            .map(|low| Descriptor::copy_of(low.as_raw_fd()))
            .transpose(),
        _ => Ok(None),
    }
}

/// The objects that `patching` asks for and that have neither sleds nor a plan.
fn to_be_analysed(patching: &Patching) -> Vec<Image> {
    let mut objects = Vec::new();
    with_known_sources(|sources| {
        objects = loaded::all();
        for detours in sources.of_type::<Instrumented<Detours>>() {
            objects.retain(|object| !loader::is_same(object, &detours.image.loaded));
        }
    });
    objects.retain(|object| image::is_selected(object, patching) && !loader::is_ours(object));
    let images = objects.iter().filter_map(|object| Image::open(object, true).ok());
    images
        .filter(|image| {
            image.elf().is_some_and(|elf| {
                sleds::Map::of(&elf).is_none() && detours::obstacle(image, &elf, patching).is_none()
            })
        })
        .collect()
}

fn analyse(order: &Order) -> Outcome {
    attached::step_aside();
    let patching = attached::patching(str::from_utf8(fdr_core::until_nul(&order.text))?)?;
    detours::plan_ahead(&to_be_analysed(&patching));
    Ok(())
}

fn begin(order: &Order) -> Outcome {
    let sent = receive(order.socket)?;
    loader::HAS_BEEN_ATTACHED.store(true, Relaxed);
    outside::set_may_trace(order.may_trace != 0);
    if image::is_loaded_late() {
        slots::take();
    }
    let begun = attached::begin(OsStr::from_bytes(fdr_core::until_nul(&order.text)), sent);
    detours::plan_ahead(&[]);
    if begun.is_err() {
        slots::give_back()?;
    }
    Ok(begun?)
}
