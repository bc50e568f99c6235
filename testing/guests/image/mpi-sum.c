// Each rank gives its number plus one, and prints the sum of all with its host's name.
#include <mpi.h>
#include <stdio.h>

int main(void) {
    char host[MPI_MAX_PROCESSOR_NAME];
    int rank, length, sum;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_processor_name(host, &length);
    MPI_Allreduce(&(int){rank + 1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s %d\n", host, sum);
    return MPI_Finalize();
}
