//! slurmd dies without registering if a GPU's device file is missing, so Slurm never learns why.

use std::path::Path;

use azbatch_core::hostlist;

/// Where a configless slurmd keeps the copy that it fetched.
pub(super) const GRES_CONF: &str = "/run/slurm/conf/gres.conf";

/// A drain reason if this VM lacks GPUs that gres.conf gives `node`. It is worded as Slurm words a shortage
/// that it has seen itself, and the reconciler treats the two alike.
pub(super) fn shortage(gres_conf: &str, node: &str, exists: impl Fn(&Path) -> bool) -> Option<String> {
    let (found, wanted) = missing(gres_conf, node, exists)?;
    Some(format!("gres/gpu count reported lower than configured ({found} < {wanted})"))
}

/// How many GPUs this VM has and how many it should have, if those are more.
pub(super) fn missing(gres_conf: &str, node: &str, exists: impl Fn(&Path) -> bool) -> Option<(usize, usize)> {
    let devices: Vec<String> =
        gres_conf.lines().filter_map(|line| gpu_devices(line, node)).flatten().collect();
    let (found, wanted) = (devices.iter().filter(|device| exists(device.as_ref())).count(), devices.len());
    (found < wanted).then_some((found, wanted))
}

fn gpu_devices(line: &str, node: &str) -> Option<Vec<String>> {
    let value = |key: &str| {
        let mut pairs = line.split('#').next()?.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    };
    let lists_node = |names| hostlist::expand(names).is_ok_and(|names| names.iter().any(|name| name == node));
    let applies = value("Name")? == "gpu" && value("NodeName").is_none_or(lists_node);
    hostlist::expand(value("File")?).ok().filter(|_| applies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_nodes_gpus_are_counted() {
        let conf = "# Name=gpu File=/dev/old\n\
                    NodeName=g-[0-3] Name=gpu Type=a100 File=/dev/nvidia[0-3]\n\
                    NodeName=h-0 Name=gpu File=/dev/nvidia0\n\
                    Name=nic File=/dev/absent\n";
        let shortage = |node| shortage(conf, node, |device| device == Path::new("/dev/nvidia0"));
        assert_eq!(shortage("g-2").unwrap(), "gres/gpu count reported lower than configured (1 < 4)");
        assert_eq!((shortage("h-0"), shortage("a-0")), (None, None));
    }
}
