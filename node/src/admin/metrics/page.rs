//! One line of code for each metric, over the encoder's several steps.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

pub struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    pub fn metric(&mut self, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    /// The encoder adds `_total` to the name.
    pub fn counter(&mut self, name: &str, help: &str, count: u64) -> fmt::Result {
        self.metric(name, help, &ConstCounter::new(count))
    }

    pub fn gauge(&mut self, name: &str, help: &str, amount: u64) -> fmt::Result {
        self.metric(name, help, &ConstGauge::new(amount))
    }

    pub fn seconds(&mut self, name: &str, help: &str, seconds: f64) -> fmt::Result {
        self.metric(name, help, &ConstGauge::new(seconds))
    }

    /// One metric for each value of `label`.
    pub fn family<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: &[(&str, M)],
    ) -> fmt::Result {
        let Some((_, first)) = series.first() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        series.iter().try_for_each(|(value, metric)| metric.encode(family.encode_family(&[(label, *value)])?))
    }
}
