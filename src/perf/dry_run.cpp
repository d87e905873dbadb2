#include "gshard/perf/dry_run.ipp"
#include "gshard/perf/impl/report_text.ipp"
#include "gshard/perf/impl/run_trace.ipp"
#include "gshard/perf/topology.ipp"
