// It is linked and never run.

#include <gshard/backend/attention_library.hpp>
#include <gshard/backend/gpu/cutlass.hpp>

int main() { return gshard::detail::cutlass_runs_on(0) && gshard::detail::make_cudnn_attention(nullptr) ? 0 : 1; }
