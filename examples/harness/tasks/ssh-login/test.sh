set -ex
login() { ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o ConnectionAttempts=3 "$@"; }
test "$(login deploy@localhost id -un)" = deploy
login -tt deploy@localhost tty | grep '^/dev/pts/'
! login root@localhost true
