fail() {
  echo "forestage: $*" >&2
  [ ! -w /dev/termination-log ] || echo "$*" >/dev/termination-log
  exit 1
}

need_mpi() {
  if [ "$_implementation" = Intel ] && ! command -v mpirun >/dev/null && [ -r /opt/intel/oneapi/setvars.sh ]; then
    . /opt/intel/oneapi/setvars.sh >/dev/null
  fi
  command -v mpirun >/dev/null ||
    fail "the image has no mpirun on its PATH. Install MPI in it, for example the package openmpi-bin."
  case $(mpirun --version 2>&1) in
  *Intel*MPI*) _found=Intel ;;
  *HYDRA*) _found=MPICH ;;
  *"Open MPI"* | *OpenRTE*) _found=OpenMPI ;;
  *) _found=$_implementation ;;
  esac
  [ "$_found" = "$_implementation" ] ||
    fail "the image's mpirun is $_found, not $_implementation. Set mpi_implementation=$_found."
  _work=$(mktemp -d) || fail "the image has no writable /tmp."
}
