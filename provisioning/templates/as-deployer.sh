ours() { [[ $(< @{DEPLOYER_FILE}) == @{token}* ]] || exit @{superseded}; }
exclusively() { exec 9> @{RUN}/lock; flock 9; ours; }
ours
touch @{DEPLOYER_FILE} @{ACTIVITY_FILE} 2> /dev/null || true
