// This file compiles. Each "wrong" line below it is a program that must not: compile_error_test.py puts it in place of
// its comment, and requires exactly one error, with the "error" line's words.

#include <gshard/elementwise.hpp>

namespace gs = gshard;
using gs::axes;
using gs::partial;
using gs::spec;
using gs::whole;

struct a : gs::axis<"a"> {};
struct b : gs::axis<"b"> {};
struct other : gs::axis<"other"> {};
using Mesh = gs::mesh<a, b>;

template <class Spec, class T = float>
using tensor = gs::sharded_tensor<T, Mesh, Spec>;

// NOLINTBEGIN(misc-use-internal-linkage): nothing calls these functions

template <class... Values>
void use(const Values&... /*values*/) {}

struct inputs {
  tensor<spec<whole, whole>> all;
  tensor<spec<a, whole>> rows;
  tensor<spec<b, whole>> rows_b;
  tensor<spec<whole, a>> columns;
  tensor<spec<axes<a, b>, whole>> nested;
  tensor<partial<spec<whole, whole>, a>> addends;
  tensor<spec<a, whole>, double> doubles;
  tensor<spec<a, whole>, std::int32_t> ints;
  tensor<spec<a, whole>, bool> flags;
  tensor<spec<a, whole, whole>> groups;
  tensor<spec<a, whole, b>> features;
  gs::sharded_tensor<float, gs::mesh<other>, spec<whole, whole>> foreign;
};

void meshes_and_specs(const Mesh& mesh) {
  // wrong: gs::run<Mesh>({2}, [](const Mesh&) {});
  // error: mesh: the number of sizes differs from the number of axes
  // wrong: gs::run<Mesh>({2, 2}, [](const Mesh&) { return 1; });
  // error: run: the body returns a value
  // wrong: use(sizeof(gs::mesh<a, a>));
  // error: mesh: two axes have the same name
  // wrong: use(sizeof(gs::mesh<a, int>));
  // error: mesh: a parameter is not an axis
  gs::run<Mesh>({2, 2}, [](const Mesh& /*mesh*/) {});

  // wrong: use(gs::relu(gs::zeros<float, spec<a, a>>(mesh, {2, 2})));
  // error: spec: an axis appears twice
  // wrong: use(gs::zeros<float, partial<spec<a, whole>, a>>(mesh, {2, 2}));
  // error: spec: an axis appears twice
  // wrong: use(gs::zeros<float, spec<other, whole>>(mesh, {2, 2}));
  // error: spec: an axis is not in the mesh
  // wrong: use(mesh.size<other>());
  // error: spec: an axis is not in the mesh
  // wrong: use(gs::zeros<float, spec<int, whole>>(mesh, {2, 2}));
  // error: spec: an entry is not an axis
  // wrong: use(gs::zeros<float, spec<a, b>>(mesh, {2, 2, 2}));
  // error: shape: the number of sizes differs from the number of dimensions
  // wrong: use(gs::zeros<float, spec<a>>(mesh, {2}).local());
  // error: local: the tensor is a temporary
  // wrong: use(gs::zeros<char, spec<a, b>>(mesh, {2, 2}));
  // error: sharded_tensor: unsupported element type
  // wrong: use(gs::zeros<bool, partial<spec<>, a>>(mesh, {}));
  // error: sharded_tensor: bool values cannot be partial
  // wrong: use(gs::random::normal<int, spec<a>>(mesh, {2}, gs::random::key(0)));
  // error: random::normal: the element type is not floating-point
  // wrong: use(gs::from_uneven<0, spec<a, b>>(mesh, {1, 1}, std::array{1.0F}));
  // error: from_uneven: the spec splits a dimension other than Dim
  use(gs::zeros<float, spec<a, b>>(mesh, {2, 2}), mesh.size<a>());
}

void communication(const inputs& t) {
  // wrong: use(gs::shard<spec<a>>(t.rows));
  // error: shard: the spec and the tensor differ in their number of dimensions
  // wrong: use(gs::split<2, a>(t.rows));
  // error: dimension: the tensor has no such dimension
  use(gs::shard<spec<b, a>>(t.rows), gs::split<1, a>(t.rows));

  // wrong: use(gs::all_reduce<a>(t.rows));
  // error: all_reduce: the tensor is not partial over this axis
  // wrong: use(gs::reduce_scatter<0, b>(t.addends));
  // error: reduce_scatter: the tensor is not partial over this axis
  use(gs::all_reduce<a>(t.addends), gs::reduce_scatter<0, a>(t.addends));

  // wrong: use(gs::all_gather<a>(t.nested));
  // error: all_gather: the axis is not the minor split of a dimension
  // wrong: use(gs::all_to_all<0, a>(t.rows));
  // error: all_to_all: the axis is not the minor split of another dimension
  // wrong: use(gs::all_to_all<5, a>(t.rows));
  // error: dimension: the tensor has no such dimension
  // wrong: use(gs::collective_permute<b>(t.rows, {{0, 1}}));
  // error: collective_permute: the axis does not split a dimension
  use(gs::all_gather<b>(t.nested), gs::all_to_all<1, a>(t.rows), gs::collective_permute<a>(t.rows, {{0, 1}}));
}

void einsums(const inputs& t) {
  // wrong: use(gs::relu(gs::einsum<"ij,jk->ik">(t.rows, t.columns)) + t.all);
  // error: einsum: one axis splits two different labels; give an output spec
  // wrong: use(gs::einsum<"ij,jk->ik">(t.columns, t.rows_b));
  // error: einsum: the operands split one label by different axes; give an output spec
  // wrong: use(gs::einsum<"ij,jk->ik">(t.addends, t.addends));
  // error: einsum: an operand is partial over an axis that another is not replicated over
  use(gs::einsum<"ij,jk->ik", spec<a, whole>>(t.rows, t.columns), gs::einsum<"ij,jk->ik">(t.addends, t.all));

  // wrong: use(gs::einsum<"ij,jk=>ik">(t.rows, t.all));
  // error: einsum: the equation is malformed
  // wrong: use(gs::einsum<"ij,jk->iK">(t.rows, t.all));
  // error: einsum: an output label is in no operand
  // wrong: use(gs::einsum<"ij,jk->ii">(t.rows, t.all));
  // error: einsum: the output repeats a label
  // wrong: use(gs::einsum<"ij,jk->ik">(t.rows));
  // error: einsum: the equation and the call differ in their number of operands
  // wrong: use(gs::einsum<"hij,jk->ik">(t.rows, t.all));
  // error: einsum: a term and its operand differ in their number of dimensions
  // wrong: use(gs::einsum_plan<"ij,jk->ik", spec<a>, decltype(t.rows), decltype(t.all)>);
  // error: einsum: the output spec and the equation differ in their number of dimensions
  // wrong: use(gs::einsum<"ij,jk->ik">(t.doubles, t.all));
  // error: einsum: the element types differ
  // wrong: use(gs::einsum<"ij,jk->ik">(t.rows, t.foreign));
  // error: einsum: the operands are on different meshes
  use(gs::einsum<"ij,jk->ik">(t.rows, t.all));
}

void partials(const inputs& t) {
  // wrong: use(t.addends + 10);
  // error: operator+: a partial adds only to a partial over the same axes
  // wrong: use(t.all - t.addends);
  // error: operator-: a partial adds only to a partial over the same axes
  // wrong: use(t.addends * t.addends);
  // error: operator*: an operand is partial over an axis that the other is not replicated over
  // wrong: use(t.addends * t.rows);
  // error: operator*: an operand is partial over an axis that the other is not replicated over
  // wrong: use(1 / t.addends);
  // error: operator/: an operand is partial, and the operation is not linear
  use(t.addends + t.addends, t.addends * 10, t.addends * t.rows_b);

  // wrong: use(gs::exp(gs::relu(t.addends)));
  // error: relu: an operand is partial, and the operation is not linear
  // wrong: use(gs::max<0>(t.addends));
  // error: max: an operand is partial, and the operation is not linear
  // wrong: use(gs::softmax<1>(t.addends));
  // error: softmax: an operand is partial, and the operation is not linear
  // wrong: use(gs::cast<std::int32_t>(t.addends));
  // error: cast: an operand is partial, and the operation is not linear
  // wrong: use(gs::where(t.flags, t.addends, 0));
  // error: where: an operand is partial, and the operation is not linear
  use(gs::relu(gs::replicate(t.addends)), gs::cast<double>(t.addends), gs::sum<0>(t.addends));
}

void elements(inputs t) {
  // wrong: use(t.rows + t.rows_b);
  // error: operator+: the operands' splits conflict
  // wrong: use(gs::maximum(t.rows, t.columns));
  // error: maximum: the operands' splits conflict
  // wrong: t.all += t.rows;
  // error: operator+=: the result's spec differs from the left operand's
  // wrong: t.addends += 10;
  // error: operator+: a partial adds only to a partial over the same axes
  // wrong: use(t.rows * t.doubles);
  // error: operator*: the element types differ, and tensors never promote
  // wrong: use(t.ints * 0.5);
  // error: operator*: a floating-point scalar would be truncated
  // wrong: use(t.rows + t.foreign);
  // error: operator+: the operands are on different meshes
  t.nested += t.rows;

  // wrong: use(gs::exp(t.ints));
  // error: exp: the elements are not floating-point
  // wrong: use(gs::where(t.rows, 1, 0));
  // error: where: the elements are not bool
  // wrong: use(gs::sum(t.flags));
  // error: sum: bool is not a number
  // wrong: use(gs::mean<0>(t.ints));
  // error: mean: the elements are not floating-point
  // wrong: use(gs::sum<1, -1>(t.rows));
  // error: a dimension is named twice
  // wrong: use(gs::one_hot<float, a>(t.ints, 4));
  // error: one_hot: the classes' axis already splits the indices
  use(gs::where(t.flags, t.rows, 0), gs::sum<0, 1>(t.ints), gs::one_hot<float, b>(t.ints, 4));
}

void experts(const inputs& t) {
  // wrong: use(gs::moe::top2{}(t.features).dispatch_mask());
  // error: moe router: a group is routed on one rank
  // wrong: use(gs::moe::top2{}(t.groups, {.padding = t.rows}));
  // error: padding, mask or bias: it has the wrong mesh or element type
  // wrong: use(gs::moe::top2{}(t.rows));
  // error: moe router: the logits must be [G, S, E]
  // wrong: use(gs::moe::assign_slots(t.groups, t.groups, t.groups));
  // error: moe::assign_slots: choices must be integers
  const auto route = gs::moe::top2{}(t.groups);

  // wrong: use(gs::moe::dispatch<a>(gs::split<1, b>(t.groups), route));
  // error: moe::dispatch: the input must be [G, S, M]
  // wrong: use(gs::moe::combine(gs::moe::dispatch<b>(t.features, route), route));
  // error: moe::tokens: an axis splits both the features and the groups or experts
  const auto rows = gs::moe::dispatch<a>(t.groups, route);

  // wrong: use(gs::moe::grouped_matmul(rows, gs::split<2, a>(t.groups)));
  // error: moe::grouped_matmul: the weights must be [E, K, N]
  // wrong: use(rows + t.all);
  // error: operator+: tokens combine only with tokens of the same dispatch
  // wrong: use(gs::relu(gs::moe::grouped_matmul(rows, gs::split<1, b>(t.groups))));
  // error: relu: an operand is partial
  // wrong: use(gs::moe::relu_block(gs::moe::dispatch<a>(t.features, route), t.groups, t.groups));
  // error: moe block: the tokens must be floating-point, with whole features
  // wrong: use(gs::moe::relu_block(rows, t.all, t.all));
  // error: moe block: the weights must be [E, M, H] and [E, H, N]
  use(gs::moe::combine(gs::relu(gs::moe::grouped_matmul(rows, t.features)), route));
}

template <class Router, class Experts = gs::moe::relu_experts<float, Mesh, a>,
          class Shared = gs::moe::no_shared_experts>
using layer = gs::moe::layer<float, Mesh, a, Router, Experts, Shared>;

void moe_layers(const inputs& t) {
  using gs::moe::top2;
  // wrong: use(layer<int>()(t.groups).y);
  // error: moe::layer: the router is not a moe::router
  // wrong: use(layer<top2, gs::moe::gelu_experts<float, Mesh, gs::moe::shared>>()(t.groups).y);
  // error: moe::layer: the experts are not a moe::expert
  // wrong: using routed = gs::moe::relu_experts<float, Mesh, a>; use(layer<top2, routed, routed>()(t.groups).y);
  // error: moe::layer: the shared experts are not a moe::shared_expert
  // wrong: use(layer<top2>()(t.features).y);
  // error: moe::layer: the input must be floating-point [G, S, M]
  // wrong: layer<top2>().update_bias({});
  // error: moe::layer: the router has no updated_bias
  use(layer<top2>()(t.groups).y);
}

void layouts(const inputs& t) {
  // wrong: use(gs::reshape<spec<whole>>(t.rows, {4}));
  // error: reshape: the spec splits, or is partial over, other axes
  // wrong: use(gs::transpose<0, 0>(t.rows));
  // error: transpose: the dimensions are not an order
  // wrong: use(gs::concat<0>(t.rows, t.groups));
  // error: concat: the tensors differ in their number of dimensions
  // wrong: use(gs::update_slice<1>(t.all, t.rows, 0));
  // error: update_slice: the update must have the tensor's type
  // wrong: use(gs::take<0>(t.columns, t.ints));
  // error: take or scatter_add: an axis splits the indices
  use(gs::reshape<spec<a>>(t.rows, {4}), gs::update_slice<1>(t.rows, t.all, 0), gs::take<0>(t.rows_b, t.ints));
}

void layers(const inputs& t) {
  const auto heads = gs::reshape<spec<a, whole, b, whole>>(t.features, {1, 1, 1, 1});
  // wrong: use(gs::nn::attention(gs::split<3, b>(heads), heads, heads));
  // error: nn::attention: only batch, positions and heads may be split
  // wrong: use(gs::nn::rms_norm(t.addends, gs::sum<0>(t.all)));
  // error: layer_norm or rms_norm: the input must be floating-point
  // wrong: use(gs::nn::cross_entropy(t.features, t.rows));
  // error: nn::cross_entropy or token_losses: the labels must be integers
  use(gs::nn::attention(heads, heads, heads), gs::nn::cross_entropy(t.features, t.ints));
}

struct half_listed {
  tensor<spec<whole, whole>> listed;
  tensor<spec<whole, whole>> forgotten;

  GSHARD_FIELDS(listed)
};

/// One that carries a plain number, which could not travel.
struct numbered_stages {
  template <class X>
  static std::pair<X, int> between(const X& batch) {
    return {batch, 0};
  }
  static auto first(const auto& /*w*/, const auto& batch) { return between(batch); }
  static auto stage(const auto& /*w*/, auto x, const auto& /*batch*/, int /*index*/) { return x; }
  static auto last(const auto& /*w*/, const auto& x, const auto& /*batch*/) { return gs::sum(x.first); }
};

void training(const inputs& t) {
  const auto total = [](const auto& w) { return gs::sum(w); };
  // wrong: use(gs::value_and_grad([](const auto& w) { return w; }, t.rows));
  // error: value_and_grad: the loss is not a floating-point scalar
  // wrong: use(gs::pipeline_value<b>(total, t.rows, std::vector{t.rows}));
  // error: pipeline: the model is not a staged_model
  // wrong: use(gs::pipeline_value<b>(numbered_stages{}, t.rows, std::vector{t.rows}));
  // error: pipeline: only tensors pass between stages
  // wrong: gs::save("folder", half_listed{});
  // error: GSHARD_FIELDS: a field is not listed
  // wrong: gs::save("folder", t);
  // error: tree: a part is neither a tensor
  // wrong: use(gs::tree_map([](const auto& w) { return gs::replicate(w); }, t.rows));
  // error: tree_map: the function changes a tensor's type or spec
  // wrong: use(gs::remat([&](const auto& w) { return w + t.rows; }, t.rows));
  // error: remat: the function has captures
  // wrong: use(gs::value_and_grad([](const auto& w) { return gs::sum(std::get<0>(w)); }, std::tie(t.rows)));
  // error: value_and_grad: the parameters have references
  // wrong: auto w = t.rows; use(gs::tree_map([](auto v) { return v; }, std::tuple<decltype(w)&>(w)));
  // error: tree_map: the tree has references
  // wrong: use(gs::remat([](const auto& w) { return gs::sum(*w.first); }, std::pair(&t.rows, 1)));
  // error: remat: an argument has references
  // wrong: use(gs::custom_vjp([](auto w) { return std::pair(w, &w); }, [](auto, auto dy) { return dy; }, t.rows));
  // error: custom_vjp: what is kept for the rule has references
  // wrong: gs::save("folder", std::pair(t.rows, gs::nn::loss_options{}));
  // error: save or load: a part is not a tensor, number, key or string
  // wrong: gs::load("folder", std::tie(t.rows));
  // error: load: the tree is const
  // wrong: use(gs::moe::top2{.capacity = 1.25});
  // error: moe router: a capacity is a whole number of slots
  // wrong: use(gs::moe::top2{.capacity = gs::moe::dropless});
  // error: moe router: a capacity is a whole number of slots
  use(gs::value_and_grad(total, t.rows), gs::remat(total, t.rows));
}

void rings_and_windows(const inputs& t, const tensor<spec<whole, whole, whole>>& filters) {
  // wrong: use(gs::ring_einsum<"ab,bc->ac", spec<a, whole>>(t.rows, t.all));
  // error: ring_einsum: its plan neither gathers an operand
  // wrong: use(gs::ring_einsum<"ab,bc->ad", spec<a, whole>>(t.rows, t.columns));
  // error: einsum: an output label is in no operand
  // wrong: use(gs::packed(t.addends));
  // error: packed: the weight must be
  // wrong: use(gs::pad<0>(t.addends, 1, 1, 5));
  // error: pad: the tensor is partial
  // wrong: use(gs::update_slice<1>(t.columns, t.columns, gs::sum<1>(gs::cast<std::int32_t>(t.all))));
  // error: update_slice: positions in a tensor need the update's Dim whole
  // wrong: use(gs::nn::convolution(t.rows, t.all));
  // error: convolution or pooling: the input must be floating-point
  // wrong: use(gs::nn::convolution(filters, t.groups));
  // error: nn::convolution: the filters must be
  // wrong: use(gs::nn::convolution(t.groups, gs::split<2, a>(filters)));
  // error: nn::convolution: the input's and the filters' layouts conflict
  // wrong: use(gs::nn::max_pool(gs::shard<partial<spec<whole, whole, whole>, a>>(filters), 2));
  // error: nn::max_pool: the input is partial
  // wrong: use(gs::nn::avg_pool(t.ints, 2));
  // error: convolution or pooling: the input must be floating-point
  use(gs::ring_einsum<"ab,bc->ac", spec<a, whole>>(t.rows, t.columns), gs::nn::convolution(t.features, filters));
}

void as_in_numpy(const inputs& t) {
  // wrong: use(gs::einsum<"...i...->i">(t.rows));
  // error: at most one ellipsis
  // wrong: use(gs::squeeze<0>(t.rows));
  // error: squeeze: a dimension that the operation needs whole is split
  // wrong: use(gs::stack<3>(t.rows, t.all));
  // error: dimension: the tensor has no such dimension
  // wrong: use(gs::take_along<1>(t.rows_b, t.ints));
  // error: take_along: the operands' splits conflict
  // wrong: use(gs::all(t.rows));
  // error: all: the elements are not bool
  // wrong: use(gs::min(t.addends));
  // error: min: an operand is partial
  use(gs::stack<2>(t.rows, t.all), gs::take_along<1>(t.rows, t.ints), gs::all(t.flags), gs::tril(t.addends));
}

template <gs::detail::fixed_string Terms>
struct own {
  using signature = gs::signature<"own", Terms>;
  void operator()(const gs::execution_space& /*space*/, const auto&... /*views*/) const {}
};

void custom_operations(const inputs& t) {
  // wrong: use(gs::apply(own<"...[n]->...[n]">{}, t.columns) + t.all);
  // error: apply: a dimension that the operation needs whole is split
  // wrong: use(gs::apply(own<"mn,mn->m">{}, t.rows, t.rows_b));
  // error: apply: the operands' splits conflict
  // wrong: use(gs::apply(own<"mn->m">{}, t.addends));
  // error: apply: an operand is partial, and the operation is not linear
  // wrong: use(gs::apply(own<"n->n">{}, t.rows));
  // error: apply: an operand has the wrong number of dimensions
  // wrong: use(gs::apply(own<"mn->mk">{}, t.rows));
  // error: apply: an output label is in no input
  // wrong: use(gs::apply(own<"m[n->m">{}, t.rows));
  // error: apply: the signature is malformed
  use(gs::apply(own<"...[n]->...[n]">{}, t.rows));
}

void functions(const inputs& t) {
  // wrong: use(gs::elementwise([](auto v) { return v > 0 ? v : -v; }, t.rows));
  // error: elementwise: a comparison has an outcome for each of several elements
  // wrong: use(gs::elementwise([](auto v) { return std::exp(v); }, t.rows));
  // error: elementwise: an operand is a vector of elements
  // wrong: const float k = t.rows.local()[0]; use(gs::elementwise([&](auto v) { return k * v; }, t.rows));
  // error: a struct of plain values or a lambda with no captures
  // wrong: use(gs::elementwise([](float v) { return v; }, t.doubles));
  // error: elementwise: the function works in float
  // wrong: use(gs::elementwise([](auto v) { return v; }, t.rows, 1));
  // error: elementwise: the function cannot be called with so many operands
  use(gs::elementwise([](float v) { return v; }, t.rows));
}

void tokens(const inputs& t) {
  const auto rows = gs::moe::dispatch<a>(t.groups, gs::moe::top2{}(t.groups));
  // wrong: use(gs::softmax<0>(rows) + rows);
  // error: moe::tokens: the operation would mix rows
  // wrong: use(rows - gs::mean(rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::slice<0>(rows, 0, 1));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::einsum<"rk,rn->kn">(rows, rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::apply(own<"rn->n">{}, rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::shard<spec<b, whole>>(rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::transpose<1, 0>(rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::global_norm(rows));
  // error: moe::tokens: the operation would mix rows
  // wrong: use(gs::unsqueeze<1>(rows));
  // error: moe::tokens: they always have two dimensions
  // wrong: use(gs::nn::rms_norm(rows, t.rows));
  // error: leave them out and multiply by moe::per_expert
  use(gs::softmax<1>(rows), gs::apply(own<"rn->r">{}, rows));
}

// NOLINTEND(misc-use-internal-linkage)
