# Says in `problem` why this Kokkos cannot be used with this nvcc, or leaves it empty. `legacy_views` is Kokkos's option
# IMPL_VIEW_LEGACY. A version that ends in .99 is a snapshot from between two releases.
function(gshard_check_kokkos_with_nvcc kokkos nvcc legacy_views problem)
  set(cause "")
  # Views became mdspans during 4.7's development, and 4.7.2 and 5.0 have the fix (kokkos/kokkos, pull request 8615).
  if(nvcc VERSION_GREATER_EQUAL 12.9 AND NOT legacy_views AND kokkos VERSION_GREATER_EQUAL 4.6.99
     AND (kokkos VERSION_LESS 4.7.2 OR kokkos VERSION_EQUAL 4.7.99))
    set(cause "its Views are laid out wrongly, and kernels crash on illegal addresses")
  elseif(nvcc VERSION_GREATER_EQUAL 13 AND kokkos VERSION_LESS 4.7.1)
    set(cause "it calls functions that CUDA 13 has changed")
  endif()
  if(cause)
    set(cause "Kokkos ${kokkos} does not work with nvcc ${nvcc}: ${cause}. Use Kokkos 5.0.2 or later.")
  endif()
  set(${problem} "${cause}" PARENT_SCOPE)
endfunction()
