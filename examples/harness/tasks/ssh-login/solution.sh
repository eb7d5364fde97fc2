set -e
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
install -d -o deploy -m 700 ~deploy/.ssh
install -o deploy -m 600 ~/.ssh/id_ed25519.pub ~deploy/.ssh/authorized_keys
service ssh start
