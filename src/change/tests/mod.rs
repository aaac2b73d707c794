mod model_host;
mod of_cpusets;
mod of_frozen_logs;
mod of_log;
mod of_plans;
