//! Whether pools and servers that are about to be made can work.

use super::choice::{self, PoolImage};
use super::fit::{Concern, concerns, suits};
use crate::config::deploy::{Deploy, Image, Role};
use crate::config::{Config, Delivery, Mistake, Source};
use crate::genconf::Hardware;
use crate::shapes::{Series, Shape, ShapeError, VmSize};

const ANOTHER_SIZE: &str = "choose a current size";

#[derive(Debug, Default)]
pub struct Review {
    pub refusals: Vec<Mistake>,
    pub warnings: Vec<Mistake>,
}

impl Review {
    /// Reviews these sources' Batch pools and these servers, with the images that the config gives them.
    pub fn of<'a>(
        config: &Config,
        sources: impl IntoIterator<Item = &'a Source>,
        roles: impl IntoIterator<Item = Role>,
    ) -> Review {
        let mut review = Review::default();
        for source in sources {
            let Some(image) = choice::of_pool(config, source) else { continue };
            // A created controller may not read Azure's list of sizes, so that list is no help.
            review.add_pool(config, source, &image, &choice::key_of_pool(config, source), &[]);
        }
        if let Some(deploy) = &config.deploy {
            let roles = roles.into_iter().filter(|&role| deploy.servers(role).count > 0);
            roles.for_each(|role| review.add_servers(deploy, role));
        }
        review
    }

    /// Reviews a new pool. `key` is where the user would name another image.
    pub fn add_pool(
        &mut self,
        config: &Config,
        source: &Source,
        image: &PoolImage,
        key: &str,
        from_azure: &[VmSize],
    ) {
        let Some(sized) = config.sources_of_pool(source).find(|it| it.vm_size.is_some()) else { return };
        let size = config.size_of_pool(source).unwrap_or_default();
        let at = |message| sized.mistake("vm_size", message);

        let Hardware { listed, nearest, .. } = Hardware::of_size(size, from_azure);
        if listed.is_none() {
            let unknown = format!("{size} is not a known size");
            match Shape::new(size, None, &config[sized.owner].shape) {
                Err(ShapeError::UnknownSize) => {
                    let nearest = nearest.join(", ");
                    let fix =
                        format!("the nearest are {nearest}. If it is a new one, set `cpus` and `memory`");
                    return self.refusals.push(at(format!("{unknown}; {fix}")));
                }
                Err(error) => return self.refusals.push(at(error.to_string())),
                Ok(_) => self.warnings.push(at(format!("{unknown}; see that {} suits it", image.image))),
            }
        }
        self.add_image(config, source, image, key);
        match (&config.deploy, &image.node_agent) {
            // A template is written before there is a Batch account to ask.
            (Some(_), None) => self.refusals.push(source.mistake(
                "image",
                format!("name Batch's agent for {}, like node_agent = \"batch.node.el 9\"", image.image),
            )),
            (_, Some(agent)) if agent.to_ascii_lowercase().contains("windows") => self.refusals.push(at(
                format!("{agent} is for Windows, and Slurm needs Linux; name a Linux image as {key}"),
            )),
            (None, _) if matches!(image.image, Image::Marketplace { .. }) => {
                let lacks = |(what, keys)| {
                    at(format!("{} has no {what}, so no VM can join; set {keys} in [agent]", image.image))
                };
                self.warnings.extend(expected_in_image(config).map(lacks));
            }
            _ => {}
        }
    }

    /// Reviews the pool's size and this image on it, whether or not the size is a known one.
    pub fn add_image(&mut self, config: &Config, source: &Source, image: &PoolImage, key: &str) {
        let sized = config.sources_of_pool(source).find(|it| it.vm_size.is_some());
        let Some((sized, series)) = sized.zip(choice::series_of_pool(config, source)) else { return };
        let size = config.size_of_pool(source).unwrap_or_default();
        let at = |message| sized.mistake("vm_size", message);
        let script = config.deploy.as_ref().and_then(|deploy| deploy.scripts.node.as_ref());
        let has_script = script.is_some() || config.agent.options.script.is_some();
        for concern in concerns(&series, &image.image) {
            let lacks_driver = matches!(concern, Concern::NoDriver { .. });
            let fix = match choice::for_size(size) {
                _ if !concern.is_about_image() => ANOTHER_SIZE.to_owned(),
                // The site chose this image, and may well install the driver itself.
                _ if lacks_driver && image.is_named && has_script => continue,
                other if suits(&series, &other) => format!("use {other}, or another that fits, as {key}"),
                _ if lacks_driver => {
                    format!(
                        "as {key}, name an image that has it, or this one if your node script installs it"
                    )
                }
                _ => format!("name an image of your own as {key}, or choose another size"),
            };
            let message = format!("{}; {fix}", concern.cause(size, &image.image));
            self.add(concern.is_fatal() || (lacks_driver && !image.is_named), at(message));
        }
        if let Some((is_fatal, message)) = agent_concern(config, size, series.is_arm) {
            self.add(is_fatal, at(message));
        }
    }

    fn add_servers(&mut self, deploy: &Deploy, role: Role) {
        let (servers, image) = (deploy.servers(role), choice::of_servers(deploy, role));
        let (size, series) = (&servers.vm_size, Series::of(&servers.vm_size));
        let at = |message| Mistake::at(&["deploy", role.table(), "vm_size"], message);

        let Hardware { listed, nearest, .. } = Hardware::of_size(size, &[]);
        if listed.is_none() && servers.image.is_none() && deploy.image.is_none() {
            let nearest = nearest.join(", ");
            let fix =
                format!("the nearest are {nearest}. If it is a new one, name an `image` that boots on it");
            return self.refusals.push(at(format!("{size} is not a known size; {fix}")));
        }
        for concern in concerns(&series, &image) {
            let fix =
                if concern.is_about_image() { "name another `image` in this table" } else { ANOTHER_SIZE };
            self.add(concern.is_fatal(), at(format!("{}; {fix}", concern.cause(size, &image))));
        }
        if series.is_arm != has_arm_packages(deploy) {
            let (needed, build) = if series.is_arm { ("an Arm", "arm64") } else { ("an x64", "amd64") };
            self.refusals.push(at(format!(
                "{size} is {needed} size, and `packages` has no {build} build; list one, or choose another size"
            )));
        }
        // The general-purpose sizes of these versions take two disks for each core. Others follow no rule.
        let name = size.to_ascii_lowercase();
        let follows_the_rule = (name.starts_with("standard_d") || name.starts_with("standard_e"))
            && (name.ends_with("_v4") || name.ends_with("_v5"));
        let most = listed.filter(|_| follows_the_rule).map(|size| 2 * size.quota_cores);
        if let Some(most) = most.filter(|&most| role == Role::FileServer && deploy.file_server.disks > most) {
            self.refusals.push(at(format!(
                "{size} takes at most {most} data disks; choose a larger size, or fewer disks"
            )));
        }
        let disks = deploy.file_server.disk_sku.0;
        if role == Role::FileServer && disks.starts_with("Premium") && !series.takes_premium_disks {
            let fix = "choose a size with an `s` in its name, or set disk_sku = \"StandardSSD_LRS\"";
            self.refusals.push(at(format!("{size} cannot attach {disks} disks; {fix}")));
        }
    }

    fn add(&mut self, is_fatal: bool, mistake: Mistake) {
        if is_fatal { &mut self.refusals } else { &mut self.warnings }.push(mistake);
    }
}

/// What `[agent]` leaves to the image, and the keys that would bring it from elsewhere.
fn expected_in_image(config: &Config) -> impl Iterator<Item = (&'static str, &'static str)> {
    let options = &config.agent.options;
    let agent = matches!(config.agent.delivery, Delivery::Image(_));
    let key = options.munge_key_file.is_none() && options.munge_key_secret.is_none();
    let agent = agent.then_some(("node-agent", "`share` or `url`"));
    agent.into_iter().chain(key.then_some(("munge key of yours", "`munge_key_file` or `munge_key_secret`")))
}

/// Goes by the files' names, as `make deb` and `make rpm` give them.
fn has_arm_packages(deploy: &Deploy) -> bool {
    let mut names = deploy.packages.iter().filter_map(|path| path.file_name()?.to_str());
    names.any(|name| name.contains("arm64") || name.contains("aarch64"))
}

/// Unless it is in their images, all pools get one build of the agent. Says whether that is fatal, and why.
fn agent_concern(config: &Config, size: &str, is_arm: bool) -> Option<(bool, String)> {
    const FIX: &str =
        "choose another size, or put the agent in each pool's image and set `binary` in [agent]";
    let cannot_run =
        |whose| format!("{size} cannot run the agent of {whose}, whose processors differ; {FIX}");
    if let Delivery::Image(_) = config.agent.delivery {
        // With [deploy], the image is looked in only if `binary` is written out, even at its default.
        let file: toml::Table = config.text().parse().ok()?;
        let is_from_image = file.get("agent").is_some_and(|agent| agent.get("binary").is_some());
        let differs = has_arm_packages(config.deploy.as_ref()?) != is_arm;
        return (differs && !is_from_image).then(|| (true, cannot_run("the servers".to_owned())));
    }
    let is_x64 = |source: &&Source| source.vm_size.as_ref().is_some_and(|size| !Series::of(size).is_arm);
    is_arm.then(|| match config.sources().find(is_x64) {
        Some(other) => (true, cannot_run(format!("pool {}", other.name))),
        None => (false, format!("{size} is an Arm size; see that [agent] names an arm64 build")),
    })
}
