# What training-operator adds to an MPIJob v1 launcher, for clusters that cannot pull the operator's own image.
# The build context is a folder that holds kubectl.
FROM localhost/forestage-shell:test
COPY kubectl /bin/
USER 0
CMD ["cp", "/bin/kubectl", "/opt/kube/kubectl"]
