# The simulated CANN's set_env.sh. It names the same folders as a real one, and finds them from its own path.
home=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export NPUMATRIX_SIMULATOR=$home
export ASCEND_HOME_PATH=$home
export ASCEND_OPP_PATH=$home/opp
export LD_LIBRARY_PATH=$home/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$home/python/site-packages${PYTHONPATH:+:$PYTHONPATH}
unset home
