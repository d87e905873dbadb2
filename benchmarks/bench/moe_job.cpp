#include "moe_job.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <variant>

#include <gshard/backend/panel_layout.hpp>
#include <gshard/moe/impl/dispatch_plan.hpp>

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

namespace moe = gs::moe;

/// Whichever router was asked for.
struct any_router {
  std::variant<moe::top2, moe::top1, moe::top_k, moe::expert_choice, moe::grouped_sigmoid> chosen;
  std::int64_t k = 0;
  std::int64_t capacity = 0;

  static any_router of(const moe_request& request) {
    const std::string& name = request.router;
    const std::int64_t k = request.k.value_or(name == "top1" || name == "expert_choice" ? 1 : 2);
    if (k < 1 || k > request.experts) refuse("k is ", k, ", but must be from 1 to the ", request.experts, " experts");
    if ((name == "top2" && k != 2) || (name == "top1" && k != 1)) {
      refuse("k is ", k, ", but ", name, " makes ", name == "top1" ? "1 choice" : "2 choices");
    }
    any_router router{moe::top2{}, k};
    if (name == "top1") router.chosen = moe::top1{};
    if (name == "top_k") router.chosen = moe::top_k{.k = k};
    if (name == "expert_choice") router.chosen = moe::expert_choice{};
    if (name == "grouped_sigmoid") router.chosen = moe::grouped_sigmoid{.k = k};
    const auto set_capacity = [&](auto& options) {
      const double factor = request.capacity_factor.value_or(options.capacity_factor);
      options.capacity = router.capacity = gs::detail::expert_capacity(
          "moe", request.capacity, factor, k, request.tokens / request.groups, request.experts);
    };
    std::visit(set_capacity, router.chosen);
    return router;
  }

  template <class Logits>
  auto operator()(const Logits& logits, const moe::router_inputs<Logits>& inputs) const {
    return std::visit([&](const auto& router) { return router(logits, inputs); }, chosen);
  }
};

gs::packing format_of(const moe_request& request) {
  if (request.weights == "int8") return gs::packing::int8;
  return request.weights == "int4" ? gs::packing::int4 : gs::packing::exact;
}

/// The memory of so many of the experts' weights.
double weight_bytes(double elements, const moe_request& request) {
  const auto per_block = static_cast<double>(gs::detail::column_bytes_of(format_of(request), request.type));
  return elements * per_block / static_cast<double>(gs::detail::block_depth_of(format_of(request), request.type));
}

template <class T>
struct any_experts {
  using swiglu = moe::swiglu_experts<T, Mesh, expert, model>;

  std::optional<decltype(swiglu::gate)> gate;
  decltype(swiglu::wi) wi;
  decltype(swiglu::wo) wo;
  bool uses_gelu = false;

  GSHARD_FIELDS(gate, wi, wo, uses_gelu)

  static any_experts of(const Mesh& mesh, const moe_request& request, gs::random::key key) {
    any_experts made = plain(mesh, request, key);
    if constexpr (!std::same_as<T, double>) {
      const auto pack = [&](const std::string& /*path*/, auto& w) { w = gs::packed(w, {format_of(request)}); };
      if (request.weights != "plain") gs::tree_for_each(pack, made);
    }
    return made;
  }

  static any_experts plain(const Mesh& mesh, const moe_request& request, gs::random::key key) {
    const moe::expert_sizes sizes{request.experts, request.model, request.hidden};
    if (request.expert == "swiglu") {
      const auto drawn = swiglu::random(mesh, sizes, key);
      return {drawn.gate, drawn.wi, drawn.wo};
    }
    const auto drawn = moe::relu_experts<T, Mesh, expert, model>::random(mesh, sizes, key);
    return {std::nullopt, drawn.wi, drawn.wo, request.expert == "gelu"};
  }

  template <moe::dispatched Rows>
  auto operator()(Rows rows) const {
    if (gate) return moe::swiglu_block(std::move(rows), *gate, wi, wo);
    return uses_gelu ? moe::gelu_block(std::move(rows), wi, wo) : moe::relu_block(std::move(rows), wi, wo);
  }

  /// On the paper's [E, G, C, M] tensor.
  template <gs::tensor Slots>
  auto operator()(const Slots& in) const {
    const auto times = [&](const auto& w) { return gs::einsum<"EGCM,EMH->EGCH">(in, w); };
    const auto out = [&](const auto& hidden) { return gs::einsum<"EGCH,EHM->GECM">(hidden, wo); };
    if (gate) return out(gs::silu(times(*gate)) * times(wi));
    return out(uses_gelu ? gs::gelu(times(wi)) : gs::relu(times(wi)));
  }
};

template <class T>
struct layer {
  gs::sharded_tensor<T, Mesh, x_spec> x;
  moe::layer<T, Mesh, expert, any_router, any_experts<T>> parts;

  GSHARD_FIELDS(x, parts)

  [[nodiscard]] auto dense() const {
    const auto r = parts.router(gs::nn::linear(gs::cast<gs::accumulator_t<T>>(x), parts.gate), {});
    const auto in = gs::split<0, expert>(gs::einsum<"GSEC,GSM->EGCM">(r.template dispatch_mask<T>(), x));
    const auto out = gs::split<0, expert>(parts.experts(in));
    return gs::all_reduce<model>(gs::einsum<"GSEC,GECM->GSM">(r.template combine_weights<T>(), out));
  }

  /// The output, or the input's gradient.
  [[nodiscard]] auto step(const moe_request& request) const {
    const auto forward = [&](const layer& l) { return request.dense ? l.dense() : l.parts(l.x).y; };
    if (!request.train) return forward(*this);
    return gs::value_and_grad([&](const layer& l) { return gs::mean(gs::square(forward(l))); }, *this).gradients.x;
  }
};

std::vector<std::string> plan_of(const moe_request& request, const grid& mesh, bool gathers) {
  std::vector<std::string> lines;
  if (gathers && !request.dense) {
    lines.push_back(text("all_gather over ", mesh.names[1], " of the routing and the tokens"));
    lines.push_back(text("reduce_scatter over ", mesh.names[1], " of the result"));
  } else if (mesh.sizes[1] > 1) {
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

std::int64_t matrices_of(const moe_request& request) { return request.expert == "swiglu" ? 3 : 2; }

template <class T>
ready_job prepare(const moe_request& request, const context_ptr& ranks) {
  const auto mesh = access::make<Mesh>(ranks);
  const std::int64_t m = request.model;
  const std::int64_t h = request.hidden;
  const std::int64_t e = request.experts;
  const auto [kx, kg, ke] = gs::random::split<3>(gs::random::key(0));
  const layer<T> l{gs::random::normal<T, x_spec>(mesh, {request.groups, request.tokens / request.groups, m}, kx),
                   {any_router::of(request), gs::random::normal<T, wg_spec>(mesh, {m, e}, kg) / std::sqrt(m),
                    any_experts<T>::of(mesh, request, ke)}};

  // Useful work only: the router, and the experts on the tokens that they keep.
  const auto route = l.parts(l.x).route;
  const std::vector<std::int64_t> loads = gs::to_vector(route.loads());
  const std::int64_t kept = std::accumulate(loads.begin(), loads.end(), std::int64_t{0});
  const std::int64_t busy = e - std::ranges::count(loads, 0);
  const double flops = 2 * elements_in({request.tokens, m, e}) + 2 * elements_in({matrices_of(request), kept, m, h});
  const double passes = !request.train ? 1 : request.weights == "plain" ? 3 : 2;
  const auto sharding = [](const char* name, const auto& t) {
    return describe_sharding(name, access::outline_of(name, t));
  };
  const bool gathers =
      gs::detail::cheaper_to_gather(*gs::detail::routing_access::table_of(route), ranks->mesh().sizes[1]);
  return {[l, request] { return access::get("moe", l.step(request)); },
          passes * flops,
          {sharding("x", l.x), sharding("wg", l.parts.gate), sharding("wi", l.parts.experts.wi),
           sharding("wo", l.parts.experts.wo)},
          plan_of(request, ranks->mesh(), gathers),
          weight_bytes(elements_in({matrices_of(request), busy, m, h}), request)};
}

double bytes_per_rank(const moe_request& r, const any_router& router, const grid& mesh) {
  const auto share = [](std::int64_t size, int ranks) { return gs::detail::ceil_div(size, ranks); };
  const std::int64_t size = r.tokens / r.groups;
  const std::int64_t groups = share(r.groups, mesh.sizes[0] * mesh.sizes[1]);
  const std::int64_t experts = share(r.experts, mesh.sizes[1]);
  const std::int64_t hidden = share(r.hidden, mesh.sizes[2]);
  const double slots = elements_in({groups, r.experts, router.capacity});
  const double rows = r.dense ? slots : std::min(slots, elements_in({groups, size, router.k}));
  const double weights = elements_in({matrices_of(r), experts, r.model, hidden}) + elements_in({r.model, r.experts});
  const double activations = elements_in({2, groups, size, r.model}) + elements_in({2, groups, size, r.experts}) +
                             rows * static_cast<double>(r.model + (r.train || r.dense ? hidden : 0));
  return weight_bytes((r.train && r.weights == "plain" ? 2 : 1) * weights, r) +
         bytes_in(activations + (r.dense ? slots * static_cast<double>(size) : 0), r.type);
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
                                   {"hidden", request.hidden},
                                   {"experts", request.experts}}) {
    if (size < 1) refuse(name, " is ", size, ", but must be at least 1");
  }
  if (request.tokens % request.groups != 0) {
    refuse(request.tokens, " tokens do not divide into ", request.groups, " groups");
  }
  if (request.weights != "plain" && (request.dense || request.type == dtype::f64))
    refuse("--weights ", request.weights, " goes with neither --dense nor double");
  const any_router router = any_router::of(request);
  return {[request](const context_ptr& ranks) {
            return with_dtype(request.type, [&]<class T>(T /*type*/) { return prepare<T>(request, ranks); });
          },
          [request, router](const grid& mesh) { return bytes_per_rank(request, router, mesh); },
          bytes_in(elements_in({request.tokens, request.model}), request.type)};
}

}  // namespace bench
