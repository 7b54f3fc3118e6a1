//! Which of a guest's expressions it reads as soon as it has described them, as a loop does with
//! the number that decides whether it goes on. Those can start before they are asked for.

use foldhash::HashMap;
use wavegate_wave::limits;

/// So many reads in a row make a habit.
const READS: u8 = 2;

/// A digest of a waiting expression's operators and types. Two that collide cost a small wave.
pub type Pattern = u64;

#[derive(Default)]
pub struct Habits {
    reads: HashMap<Pattern, u8>,
    /// What was described last, until it is read.
    unread: Option<Pattern>,
}

impl Habits {
    /// Says whether it is likely to be read next.
    pub fn note_described(&mut self, pattern: Pattern) -> bool {
        if let Some(unread) = self.unread.replace(pattern) {
            self.reads.remove(&unread);
        }
        self.reads.get(&pattern) == Some(&READS)
    }

    /// It counts only if the read had to start a wave that `could_be_early`.
    pub fn note_read(&mut self, pattern: Pattern, could_be_early: bool) {
        if self.unread.take_if(|unread| *unread == pattern).is_some() && could_be_early {
            if self.reads.len() == limits::GUEST_WAVES {
                self.reads.clear();
            }
            let reads = self.reads.entry(pattern).or_default();
            *reads = READS.min(*reads + 1);
        }
    }
}
