//! Adds to the trace whatever has changed in the world.

use crate::outside::Outside;

impl Outside {
    /// Notes each node, job, pool and VM that differs from when it was last noted.
    pub fn trace_changes(&mut self) {
        if !self.trace.is_recording() {
            return;
        }
        let mut states = Vec::new();
        for node in self.slurm.nodes.iter() {
            let shown = node.view();
            let flags = [
                (shown.drained, "+DRAIN"),
                (shown.power_down_pending, "+POWER_DOWN"),
                (shown.completing, "+COMPLETING"),
            ];
            let flags: String = flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).collect();
            let address = shown.address.map(|address| address.to_string()).unwrap_or_default();
            let reason: String = shown.reason.iter().flat_map(|reason| reason.chars().take(50)).collect();
            states.push((
                node.name.clone(),
                format!("{:?} {:?}{flags} {address} {reason}", shown.power, shown.activity),
            ));
        }
        for job in &self.slurm.jobs {
            states.push((
                format!("job {}", job.shown.id),
                format!("{:?} {:?}", job.shown.state, job.shown.nodes),
            ));
        }
        for set in &self.sets {
            let pool = self.azure.pool(set.pool);
            let errors: Vec<_> = pool.resize_errors.iter().map(|error| error.code).collect();
            let state = format!("{:?}, target {} {errors:?}", pool.allocation, pool.target[set.priority]);
            states.push((format!("pool {}", set.name), state));
        }
        for vm in self.azure.all_vms() {
            let state = if vm.gone.is_some() { "gone" } else { vm.state.as_str() };
            let pool = &self.azure.pool(vm.pool).spec.id;
            states.push((
                format!("vm {}", vm.key.0),
                format!("{state} ({pool} {:?} {} {})", vm.priority, vm.address, &vm.id[..12]),
            ));
        }
        for (subject, state) in states {
            if self.trace.states.get(&subject) != Some(&state) {
                self.trace.note(self.now, &subject, format_args!("{state}"));
                self.trace.states.insert(subject, state);
            }
        }
    }
}
