#include "moe_job.hpp"

#include <algorithm>
#include <cmath>

namespace bench {
namespace {

using gs::whole;
using gs::detail::access;
using gs::detail::text;

struct data : gs::axis<"data"> {};
struct expert : gs::axis<"expert"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, expert, model>;

using x_spec = gs::spec<gs::axes<data, expert>, whole, whole>;
using wg_spec = gs::spec<whole, whole>;
using wi_spec = gs::spec<expert, whole, model>;
using wo_spec = gs::spec<expert, model, whole>;

template <class T>
struct layer {
  gs::moe::top2 router;
  gs::sharded_tensor<T, Mesh, x_spec> x;
  gs::sharded_tensor<T, Mesh, wg_spec> wg;
  gs::sharded_tensor<T, Mesh, wi_spec> wi;
  gs::sharded_tensor<T, Mesh, wo_spec> wo;

  GSHARD_FIELDS(router, x, wg, wi, wo)

  [[nodiscard]] auto route() const { return router(gs::einsum<"GSM,ME->GSE">(x, wg)); }

  [[nodiscard]] auto sparse() const {
    const auto r = route();
    const auto h = gs::relu(gs::moe::grouped_matmul(gs::moe::dispatch<expert>(x, r), wi));
    return gs::all_reduce<model>(gs::moe::combine(gs::moe::grouped_matmul(h, wo), r));
  }

  [[nodiscard]] auto dense() const {
    const auto r = route();
    const auto in = gs::split<0, expert>(gs::einsum<"GSEC,GSM->EGCM">(r.dispatch_mask(), x));
    const auto h = gs::relu(gs::einsum<"EGCM,EMH->EGCH">(in, wi));
    const auto out = gs::split<0, expert>(gs::einsum<"EGCH,EHM->GECM">(h, wo));
    return gs::all_reduce<model>(gs::einsum<"GSEC,GECM->GSM">(r.combine_weights(), out));
  }

  /// The output, or the input's gradient.
  [[nodiscard]] auto step(const moe_request& request) const {
    const auto forward = [&](const layer& l) { return request.dense ? l.dense() : l.sparse(); };
    if (!request.train) return forward(*this);
    return gs::value_and_grad([&](const layer& l) { return gs::mean(gs::square(forward(l))); }, *this).gradients.x;
  }
};

std::vector<std::string> plan_of(const moe_request& request, const grid& mesh) {
  std::vector<std::string> lines;
  if (mesh.sizes[1] > 1) {
    const std::string start = text("all_to_all over ", mesh.names[1], " of ");
    if (!request.dense) lines.push_back(start + "the number of tokens for each expert");
    lines.push_back(start + (request.dense ? "every slot" : "the tokens") + ", to the experts");
    lines.push_back(start + "the experts' outputs, back");
  }
  if (mesh.sizes[2] > 1) lines.emplace_back("all_reduce over model of the result");
  if (request.train && mesh.size() > 1)
    lines.emplace_back("the same in reverse, and all_reduces of the loss and of replicated weights' gradients");
  return lines;
}

template <class T>
ready_job prepare(const moe_request& request, const context_ptr& ranks) {
  const auto mesh = access::make<Mesh>(ranks);
  const std::int64_t m = request.model;
  const std::int64_t h = request.hidden;
  const std::int64_t e = request.experts;
  const auto [kx, kg, ki, ko] = gs::random::split<4>(gs::random::key(0));
  const layer<T> l{{.capacity = request.capacity, .capacity_factor = request.capacity_factor},
                   gs::random::normal<T, x_spec>(mesh, {request.groups, request.tokens / request.groups, m}, kx),
                   gs::random::normal<T, wg_spec>(mesh, {m, e}, kg) / std::sqrt(m),
                   gs::random::normal<T, wi_spec>(mesh, {e, m, h}, ki) / std::sqrt(m),
                   gs::random::normal<T, wo_spec>(mesh, {e, h, m}, ko) / std::sqrt(h)};

  // Useful work only: the router, and the experts on the tokens that they keep.
  const std::int64_t kept = gs::item(gs::sum(l.route().loads()));
  const double flops = 2 * elements_in({request.tokens, m, e}) + 4 * elements_in({kept, m, h});
  const auto sharding = [](const char* name, const auto& t) { return describe_sharding(name, access::get(name, t)); };
  return {[l, request] { return access::get("moe", l.step(request)); },
          request.train ? 3 * flops : flops,
          {sharding("x", l.x), sharding("wg", l.wg), sharding("wi", l.wi), sharding("wo", l.wo)},
          plan_of(request, ranks->mesh())};
}

double bytes_per_rank(const moe_request& r, std::int64_t capacity, const grid& mesh) {
  const auto share = [](std::int64_t size, int ranks) { return gs::detail::ceil_div(size, ranks); };
  const std::int64_t size = r.tokens / r.groups;
  const std::int64_t groups = share(r.groups, mesh.sizes[0] * mesh.sizes[1]);
  const std::int64_t experts = share(r.experts, mesh.sizes[1]);
  const std::int64_t hidden = share(r.hidden, mesh.sizes[2]);
  const double slots = elements_in({groups, r.experts, capacity});
  const double rows = r.dense ? slots : std::min(slots, elements_in({groups, size, 2}));
  const double weights = elements_in({2, experts, r.model, hidden}) + elements_in({r.model, r.experts});
  const double activations = elements_in({2, groups, size, r.model}) + elements_in({2, groups, size, r.experts}) +
                             rows * (2 * static_cast<double>(r.model) + static_cast<double>(hidden));
  return bytes_in((r.train ? 2 : 1) * weights + activations + (r.dense ? slots * static_cast<double>(size) : 0),
                  r.type);
}

}  // namespace

grid moe_mesh(const grid& given) {
  grid mesh{{1, 1, 1}, {"data", "expert", "model"}};
  std::string_view experts;
  for (int axis = 0; axis < given.names.size(); ++axis) {
    const std::string_view name = given.names[axis];
    const int role = mesh.names.contains(name) ? mesh.names.find(name) : 1;
    if (role == 1 && !experts.empty()) {
      refuse("--mesh: both '", experts, "' and '", name, "' would split the experts; name the others data and model");
    }
    if (role == 1) experts = name;
    mesh.names[role] = name;
    mesh.sizes[role] = given.sizes[axis];
  }
  return mesh;
}

job make_moe_job(const moe_request& request) {
  for (const auto& [name, size] : {std::pair{"tokens", request.tokens},
                                   {"groups", request.groups},
                                   {"model", request.model},
                                   {"hidden", request.hidden}}) {
    if (size < 1) refuse(name, " is ", size, ", but must be at least 1");
  }
  if (request.experts < 2) refuse("experts is ", request.experts, ", but top2 needs at least 2");
  if (request.tokens % request.groups != 0) {
    refuse(request.tokens, " tokens do not divide into ", request.groups, " groups");
  }
  const std::int64_t capacity = gs::detail::expert_capacity("moe", request.capacity, request.capacity_factor, 2,
                                                            request.tokens / request.groups, request.experts);
  return {[request](const context_ptr& ranks) {
            return with_floating(request.type, [&]<class T>(T /*type*/) { return prepare<T>(request, ranks); });
          },
          [request, capacity](const grid& mesh) { return bytes_per_rank(request, capacity, mesh); },
          bytes_in(elements_in({request.tokens, request.model}), request.type)};
}

}  // namespace bench
