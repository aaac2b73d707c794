mod model_host;
mod of_disks;
mod of_stories;
mod of_thinning;
mod of_times;
