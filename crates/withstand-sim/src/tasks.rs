//! The calls in flight. A general executor spends more on its atomics than a whole call takes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use crate::clock::{self, Task};

thread_local! {
    /// The slots that something other than an alarm has woken, such as a bulkhead.
    static WOKEN: RefCell<VecDeque<u32>> = const { RefCell::new(VecDeque::new()) };
}

pub struct Tasks<F> {
    slots: Vec<Slot<F>>,
    free: Vec<u32>,
}

struct Slot<F> {
    future: Pin<Box<Option<F>>>,
    waker: Waker,
    /// Tells the alarms of its earlier tasks from this one's.
    generation: u32,
}

impl<F: Future<Output = ()>> Tasks<F> {
    pub fn new() -> Self {
        WOKEN.take();
        Self { slots: Vec::new(), free: Vec::new() }
    }

    pub fn in_flight(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn start(&mut self, future: F) {
        let slot = self.free.pop().unwrap_or_else(|| {
            let slot = self.slots.len() as u32;
            let waker = Arc::new(SlotWaker(slot)).into();
            self.slots.push(Slot { future: Box::pin(None), waker, generation: 0 });
            slot
        });
        self.slots[slot as usize].future.set(Some(future));
        self.settle(slot);
    }

    pub fn resume(&mut self, task: Task) {
        if self.slots[task.slot as usize].generation == task.generation {
            self.settle(task.slot);
        }
    }

    /// Polls `first` and all that it wakes, until each waits for a later time.
    fn settle(&mut self, first: u32) {
        let mut next = Some(first);
        while let Some(slot) = next {
            let Slot { future, waker, generation } = &mut self.slots[slot as usize];
            clock::enter(Task { slot, generation: *generation });
            if future
                .as_mut()
                .as_pin_mut()
                .is_some_and(|it| it.poll(&mut Context::from_waker(waker)).is_ready())
            {
                future.set(None);
                *generation = generation.wrapping_add(1);
                self.free.push(slot);
            }
            next = WOKEN.with_borrow_mut(VecDeque::pop_front);
        }
    }
}

struct SlotWaker(u32);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| woken.push_back(self.0));
    }
}
