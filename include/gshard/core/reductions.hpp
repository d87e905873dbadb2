#pragma once

// Reductions over several axes go in stages, innermost first, so that the slower links carry only a share of the data.
// A rank receives as much as it would in one stage.

#include "gshard/core/context.hpp"

namespace gshard::detail {

/// A sum is scattered along the innermost axis, reduced along the others, and gathered again. Minima and maxima, which
/// cannot be scattered, and tensors with fewer elements than ranks take one stage.
pending all_reduce_views(context& ranks, const call& c, const view& in, const view& out, reduce_op op,
                         bool is_call = true);

/// `sent` has a parcel, or none, for each rank of the whole group. The first stage leaves each rank the sums for those
/// that share its place along the innermost axis.
pending reduce_scatter_views(context& ranks, const call& c, parcels sent, const view& out, bool is_call = true);

/// Reduces one double or int64 over the whole mesh. A dry run takes every rank to have this one's value.
template <class T>
T all_reduce_host(context& ranks, const char* operation, T value, reduce_op op);

}  // namespace gshard::detail
