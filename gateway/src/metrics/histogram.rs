/// The first bucket ends at 2⁷ ns, and each later one at twice the last, up to 69 s.
const FIRST_POWER: usize = 7;
const BOUNDED_BUCKETS: usize = 30;

/// Durations. Finding a bucket is one instruction, where the library's histogram searches floats.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    buckets: [u64; BOUNDED_BUCKETS + 1],
    sum_ns: u128,
}

impl Histogram {
    pub fn observe(&mut self, ns: u64) {
        let power = (u64::BITS - ns.saturating_sub(1).leading_zeros()) as usize;
        self.buckets[power.saturating_sub(FIRST_POWER).min(BOUNDED_BUCKETS)] += 1;
        self.sum_ns += u128::from(ns);
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(count, more)| *count += more);
        self.sum_ns += other.sum_ns;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_ns as f64 / 1e9
    }

    /// Each one's upper bound in seconds, and its own count.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = (0..BOUNDED_BUCKETS).map(|at| (1u64 << (FIRST_POWER + at)) as f64 / 1e9);
        bounds.chain([f64::INFINITY]).zip(self.buckets).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_is_in_the_first_bucket_that_holds_it() {
        for ns in (0..64).flat_map(|power| [(1u64 << power) - 1, 1 << power, (1 << power) + 1]) {
            let mut histogram = super::Histogram::default();
            histogram.observe(ns);
            let first = histogram.buckets().into_iter().find(|it| ns as f64 / 1e9 <= it.0);
            assert_eq!((first.unwrap().1, histogram.count()), (1, 1), "{ns}");
        }
    }
}
