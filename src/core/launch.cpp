#include "gshard/core/launch.ipp"
#include "gshard/core/device_assignment.ipp"
#include "gshard/core/mesh.ipp"
#include "gshard/core/mesh_request.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

#ifdef GSHARD_HAS_MPI
GSHARD_INSTANTIATE(borrow_mpi<MPI_Comm>)
#endif

}  // namespace gshard::detail
