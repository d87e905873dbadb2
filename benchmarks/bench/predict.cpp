#include "predict.hpp"

#include "machine.hpp"

namespace bench {

grid sized(const grid& mesh) {
  return resolve_sizes(mesh, mesh.sizes.contains(gs::rest) ? this_machine().processes : std::nullopt);
}

bool is_real(const grid& mesh) {
  const machine_size here = this_machine();
  return here.processes ? mesh.size() == *here.processes : mesh.size() <= here.devices;
}

gs::cost_report predict(const job& work, const grid& mesh, const gs::topology& machine, int steps, int rank) {
  return gs::detail::predict(sized(mesh), machine, {.rank = rank}, [&](const context_ptr& ranks) {
    const ready_job ready = work.prepare(ranks);
    for (int i = 0; i < steps; ++i) {
      ranks->space().report(gs::detail::step_event::marked);
      ready.step();
    }
  });
}

gs::cost_report predict_busiest(const job& work, const grid& mesh, const gs::topology& machine) {
  const grid all = sized(mesh);
  int middle = 0;
  for (int axis = 0; axis < all.sizes.size(); ++axis) middle = all.moved(middle, axis, (all.sizes[axis] - 1) / 2);
  const gs::cost_report first = predict(work, all, machine);
  const gs::cost_report inner = predict(work, all, machine, 3, middle);
  constexpr double rounding = 1e-9;
  return inner.step.seconds > first.step.seconds * (1 + rounding) ? inner : first;
}

}  // namespace bench
